"""Find the skills in a folder, and read nothing that lies outside it."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

MAIN = "SKILL.md"
# The most that every client must accept in one skill.
MAX_FILES = 512
MAX_BYTES = 16 * 1024 * 1024


class Skill(NamedTuple):
    """Its paths are those of the URIs."""

    on_disk: Path
    main: PurePosixPath
    files: list[PurePosixPath]  # With `main`, and with the files of any skill inside it.


def read(root: Path) -> tuple[dict[PurePosixPath, bytes], list[Skill]]:
    """Return the bytes of each file that belongs to a skill, and the skills."""
    root = Path(os.path.abspath(root))
    if not root.is_dir():
        raise ValueError(f"{root} is not a folder")
    try:
        return _read(root)
    except OSError as error:
        raise ValueError(f"{error.filename} cannot be read: {error.strerror}") from None


def _read(root: Path) -> tuple[dict[PurePosixPath, bytes], list[Skill]]:
    found = list(_walk(root, root.resolve()))
    # A URI must have the skill's name in it, also if the folder is one skill itself.
    base = root.parent if root / MAIN in found else root
    contents: dict[PurePosixPath, bytes] = {}
    skills = []
    for main in _main_files(root, found):
        own = {_relative(path, base): path for path in _below(main.parent, found)}
        _check_size(main.parent, list(own.values()))
        contents |= {name: path.read_bytes() for name, path in own.items() if name not in contents}
        skills.append(Skill(main, _relative(main, base), list(own)))
    return contents, skills


def _relative(path: Path, base: Path) -> PurePosixPath:
    name = path.relative_to(base).as_posix()
    if not name.isprintable():
        raise ValueError(f"{str(path)!r} has a name that is not printable UTF-8")
    return PurePosixPath(name)


def _below(folder: Path, found: list[Path]) -> list[Path]:
    start = os.path.join(folder, "")
    return [path for path in found if str(path).startswith(start)]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"


def _walk(folder: Path, real_root: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if _is_hidden(path.name):
            continue
        if path.is_symlink():
            _check_link(path, real_root)
            yield path
        elif path.is_dir():
            yield from _walk(path, real_root)
        elif path.is_file():
            yield path
        else:
            raise ValueError(f"{path} is neither a file nor a folder")


def _check_link(link: Path, real_root: Path) -> None:
    target = Path(os.path.realpath(link))
    if not (target.is_relative_to(real_root) and os.path.isfile(target)):
        raise ValueError(f"{link} is a link, and not to a file in this folder. Put a copy there")
    if any(map(_is_hidden, target.relative_to(real_root).parts)):
        raise ValueError(f"{link} is a link to a hidden file, and those are never served")


def _main_files(root: Path, found: list[Path]) -> list[Path]:
    mains = [path for path in found if path.name == MAIN]
    folders = {main.parent for main in mains}
    for path in found:
        if path.name.lower() == MAIN.lower() and folders.isdisjoint(path.parents):
            raise ValueError(f"{path} must be named {MAIN}, in capitals")
    if not mains:
        raise ValueError(f"there is no {MAIN} in {root}, or in any folder below it")
    return mains


def _check_size(skill: Path, files: list[Path]) -> None:
    if len(files) > MAX_FILES:
        raise ValueError(f"{skill} has {len(files)} files, and a skill may have {MAX_FILES}")
    if (size := sum(path.stat().st_size for path in files)) > MAX_BYTES:
        raise ValueError(f"{skill} has {size:,} bytes, and a skill may have {MAX_BYTES:,} (16 MiB)")
