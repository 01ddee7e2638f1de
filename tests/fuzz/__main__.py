"""Fuzz what we parse: `python -m tests.fuzz SECONDS [AREA | AREA.TARGET ...]`. Needs atheris.

Each target gets that many seconds. With 0, only the examples are run, and atheris is not needed.
The inputs that reach new code, and those that show a fault, are kept in the temporary folder.
"""

import multiprocessing
import random
import sys
import tempfile
import traceback
from importlib import import_module
from pathlib import Path

from tests.fuzz import AREAS
from tests.fuzz.mutating import mutated
from tests.fuzz.targets import Skip, Target, watch

FOLDER = Path(tempfile.gettempdir(), "mcp-asgi-fuzz")
INSTRUMENTED = ["mcp_asgi", "mcp_asgi_django", "mcp_asgi_flask", "authlib"]


def load(names):
    found = []
    for name in names:
        module = import_module(f"tests.fuzz.{name.partition('.')[0]}")
        targets = [each for each in vars(module).values() if isinstance(each, Target)]
        if not (chosen := [each for each in targets if name in AREAS or name == each.name]):
            sys.exit(f"There is no target {name}.")
        found += chosen
    return found


def run_examples(names):
    targets = load(names)
    watch()
    for target in targets:
        for example in target.examples:
            try:
                target.run(example)
            except Exception as error:
                error.add_note(f"{target.name} was given {example!r}")
                raise
        print(f"{target.name}: {len(target.examples)} examples")


def fuzz(names, seconds):
    failed = []
    for target in load(names):
        # libFuzzer ends its process when the time is up.
        child = multiprocessing.get_context("fork").Process(target=_fuzz, args=(target, seconds))
        child.start()
        child.join()
        if child.exitcode or any((FOLDER / target.name).glob("fault-*")):
            failed.append(str(FOLDER / target.name))
    sys.exit("\n".join(["Faults were found:", *failed]) if failed else 0)


def _fuzz(target, seconds):
    folder, seen = FOLDER / target.name, set()
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    for old in folder.glob("fault-*"):
        old.replace(corpus / f"{old.name}-{old.stat().st_mtime_ns}")  # It is tried again.
    for number, example in enumerate(target.examples):
        (corpus / f"example-{number}").write_bytes(example)

    def run(data):
        """Go on after a fault, and report each kind once."""
        try:
            target.run(data)
        except Skip:
            pass
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            if (kind := (type(error), place.filename, place.lineno)) not in seen:
                seen.add(kind)
                (folder / f"fault-{len(seen)}").write_bytes(data)
                print(f"FAULT in {target.name}: {data!r}\n{traceback.format_exc()}", flush=True)

    def mutate(data, size, seed):
        def mutate_bytes(old):
            return atheris.Mutate(old, len(old) + 100)

        return mutated(data, target.examples, random.Random(seed), mutate_bytes)[:size]

    print(f"Fuzzing {target.name}", flush=True)
    watch()
    options = [f"-max_total_time={seconds}", f"-artifact_prefix={folder}/", "-timeout=10"]
    options.append("-max_len=8192")
    atheris.Setup([sys.argv[0], *options, str(corpus)], run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    seconds, names = int(sys.argv[1]), sys.argv[2:] or AREAS
    if seconds:
        import atheris

        # This stays open to the end, because much of our code is imported at its first use.
        with atheris.instrument_imports(include=INSTRUMENTED):
            fuzz(names, seconds)
    else:
        run_examples(names)
