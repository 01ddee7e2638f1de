"""`mcp.skills`, as a client sees it."""

import base64
import hashlib
import json
import os
import random
import subprocess
import sys
from contextlib import suppress

import pytest

from mcp_asgi import ConfigurationError, Server
from tests.conformance.runner import RUNNER
from tests.harness.calls import rpc
from tests.harness.matrix import mainly
from tests.harness.processes import ROOT, SERVERS, Process, free_port, node
from tests.harness.wire import ERAS, MODERN, RpcError, Wire

SKILLS = "io.modelcontextprotocol/skills"
FIXTURE = ROOT / "tests/conformance/skills"
MAIN = "skill://notes/SKILL.md"
HEAD = "---\nname: notes\ndescription: Take notes.\n"


def write(folder, files):
    for name, data in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)


def serving(folder, files=(), server=None, **options):
    """A server with the skill `notes`, and these files in it."""
    write(folder / "notes", {"SKILL.md": HEAD + "---\n", **dict(files)})
    (server := server or Server("skilled")).skills(folder, **options)
    return server


def raw(result):
    [contents] = result["contents"]
    return contents["text"].encode() if "text" in contents else base64.b64decode(contents["blob"])


def manifest(mcp):
    return {each["uri"]: each for each in rpc(mcp, "skills/get", uri=MAIN)["skill"]["resources"]}


def client(site, user, era=MODERN):
    return Wire(site.url + "/mcp", era, {"X-User": user})


@pytest.mark.parametrize("host", mainly(SERVERS, "flask"))
def test_the_conformance_runner_passes_every_check_and_skips_none(host, tmp_path):
    port = free_port()
    with Process([sys.executable, "-m", "tests.conformance.serve", host, str(port)], port) as site:
        for name in ("enumeration", "manifest", "directory"):
            options = ["--scenario", f"sep-2640-skills-{name}", "--url", site.url + "/mcp"]
            command = [node(), RUNNER, "server", *options, "--force", "-o", tmp_path / name]
            run = subprocess.run(command, capture_output=True, text=True)
            assert run.returncode == 0, run.stdout + run.stderr
            [report] = (tmp_path / name).glob("*/checks.json")
            checks = json.loads(report.read_text())
            assert len(checks) > 3
            assert [each for each in checks if each["status"] != "SUCCESS"] == []


@pytest.mark.parametrize("era", ERAS)
def test_every_file_is_what_its_manifest_says(site, era):
    with client(site, "staff", era) as wire:
        skills = {each["uri"]: each for each in wire.request("skills/list")["skills"]}
        assert set(skills) == {
            "skill://gift-wrap/SKILL.md",
            "skill://refunds/SKILL.md",
            "skill://refunds/chargebacks/SKILL.md",
        }
        refunds = wire.request("skills/get", uri="skill://refunds/SKILL.md")["skill"]
        assert refunds == skills["skill://refunds/SKILL.md"]
        assert len(refunds["resources"]) == 5  # Those of the skill inside it count too.
        for file in refunds["resources"]:
            data = raw(wire.request("resources/read", uri=file["uri"]))
            assert data == (FIXTURE / file["uri"].removeprefix("skill://")).read_bytes()
            assert file["digest"] == "sha256:" + hashlib.sha256(data).hexdigest()
            assert file["size"] == len(data)


def test_guards_cover_every_way_to_a_skill(site):
    with client(site, "customer") as wire:
        for method in ("skills/list", "resources/list"):
            listing = json.dumps(wire.request(method))
            assert "gift-wrap" in listing and "refunds" not in listing
        for method, uri in [
            ("skills/get", "skill://refunds/SKILL.md"),
            ("skills/get", "skill://refunds/chargebacks/SKILL.md"),
            ("resources/directory/read", "skill://refunds"),
            ("resources/directory/read", "skill://refunds/references"),
            ("resources/read", "skill://refunds/SKILL.md"),
            ("resources/read", "skill://refunds/references/policy.md"),
        ]:
            with pytest.raises(RpcError) as error:
                wire.request(method, uri=uri)
            assert error.value.code == (-31001 if method == "resources/read" else -32602)
            with client(site, "staff") as staff:
                assert staff.request(method, uri=uri)


def test_a_directory_lists_its_direct_children(site):
    with client(site, "staff") as wire:
        result = wire.request("resources/directory/read", uri="skill://refunds/references")
    base = "skill://refunds/references/"
    assert result["resources"] == [
        {"uri": base + "policy.md", "name": "policy.md", "mimeType": "text/markdown", "size": 35},
        {"uri": base + "regions", "name": "regions", "mimeType": "inode/directory"},
    ]


def test_folders_above_a_skill_are_part_of_its_uri(tmp_path):
    serving(tmp_path / "team/eu")
    write(tmp_path, {"README.md": "Not in a skill.", "team/plans.txt": "Nor this."})
    (mcp := Server("skilled")).skills(tmp_path)
    assert rpc(mcp, "skills/list")["skills"][0]["uri"] == "skill://team/eu/notes/SKILL.md"
    children = rpc(mcp, "resources/directory/read", uri="skill://team")["resources"]
    assert [each["uri"] for each in children] == ["skill://team/eu"]
    assert rpc(mcp, "resources/read", uri="skill://README.md")["code"] == -32602


def test_lists_come_in_pages_and_bad_parameters_are_named(tmp_path):
    others = {f"{n}/SKILL.md": f"---\nname: {n}\ndescription: Inner.\n---" for n in "abcd"}
    mcp = serving(tmp_path, others, Server("skilled", page_size=2))
    for method, key in ("skills/list", "skills"), ("resources/directory/read", "resources"):
        pages, params = [], {"uri": "skill://notes", "cursor": None}
        while not pages or params["cursor"]:
            result = rpc(mcp, method, **params)
            pages.append([each["uri"] for each in result[key]])
            params["cursor"] = result.get("nextCursor")
        assert list(map(len, pages)) == [2, 2, 1] and len(set().union(*pages)) == 5
        assert "Invalid cursor" in rpc(mcp, method, uri="skill://notes", cursor="x")["message"]
        assert "$.cursor" in rpc(mcp, method, cursor=1)["message"]
    assert "'uri' is missing" in rpc(mcp, "skills/get")["message"]


def test_only_what_no_guard_filters_may_go_in_a_shared_cache(tmp_path):
    for guards, scope in ([], "public"), ([lambda request: True], "private"):
        mcp = serving(tmp_path, (), Server("s", cache_ttl=5, cache_scope="public"), guards=guards)
        for result in rpc(mcp, "skills/list"), rpc(mcp, "skills/get", uri=MAIN):
            assert (result["ttlMs"], result["cacheScope"]) == (5000, scope)


def test_scopes_are_needed_to_read(tmp_path):
    mcp = serving(tmp_path, scopes=["notes"])
    assert "scope: notes" in rpc(mcp, "resources/read", uri=MAIN)["message"]


def test_bytes_and_names_arrive_unchanged(tmp_path):
    files = {
        "windows.txt": (b"\xef\xbb\xbfone\r\ntwo\r", "windows.txt", "text/plain"),
        "latin.txt": (b"caf\xe9", "latin.txt", "text/plain"),
        "empty": (b"", "empty", "text/plain"),
        "zero": (b"\0", "zero", "application/octet-stream"),
        "data.json.gz": (b"\x1f\x8b", "data.json.gz", "application/octet-stream"),
        "é {a} 5%#?.md": ("\u2028".encode(), "%C3%A9%20%7Ba%7D%205%25%23%3F.md", "text/markdown"),
    }
    mcp = serving(tmp_path, {name: data for name, (data, _, _) in files.items()})
    for data, name, mime_type in files.values():
        result = rpc(mcp, "resources/read", uri=(uri := f"skill://notes/{name}"))
        assert (raw(result), result["contents"][0]["mimeType"]) == (data, mime_type)
        assert manifest(mcp)[uri]["digest"] == "sha256:" + hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize("method", ["resources/read", "resources/directory/read", "skills/get"])
def test_no_uri_leads_out_of_the_folder_or_to_a_hidden_file(tmp_path, method):
    write(tmp_path, {"secret": "Outside"})
    hidden = {".env": "Hidden", ".git/config": "Hidden", "__pycache__/a.pyc": "Hidden"}
    mcp = serving(tmp_path / "skills", hidden)
    assert list(manifest(mcp)) == [MAIN]
    ends = [*hidden, ".git", ".", "..", "", "../../secret", "..%2F..%2Fsecret", "..\\..\\secret"]
    ends += ["%2e%2e/%2e%2e/secret", "%252e%252e/secret", "SKILL.md%00", str(tmp_path / "secret")]
    uris = [f"skill://notes/{end}" for end in ends] + [
        "skill:",
        "skill:/",
        "skill://",
        "skill://no",
    ]
    for uri in [*uris, "skill://../secret", (tmp_path / "secret").as_uri()]:
        assert rpc(mcp, method, uri=uri).get("code") == -32602, uri


def test_a_file_is_no_directory_and_only_skill_md_is_a_skill(tmp_path):
    mcp = serving(tmp_path, {"more.md": "More"})
    assert rpc(mcp, "resources/directory/read", uri=MAIN)["code"] == -32602
    assert rpc(mcp, "skills/get", uri="skill://notes/more.md")["code"] == -32602


def test_a_file_that_later_becomes_a_link_is_served_as_it_was(tmp_path):
    write(tmp_path, {"secret": "Outside"})
    mcp = serving(tmp_path / "skills", {"more.md": "More"})
    (path := tmp_path / "skills/notes/more.md").unlink()
    path.symlink_to(tmp_path / "secret")
    assert raw(rpc(mcp, "resources/read", uri="skill://notes/more.md")) == b"More"


@pytest.mark.parametrize("target", ["../../secret", "../..", ".", "link", "lost", ".env", ".hop"])
def test_a_link_to_anything_but_a_visible_file_of_the_folder_is_named(tmp_path, target):
    write(tmp_path, {"secret": "Outside", "skills/notes/.env": "Hidden"})
    (tmp_path / "skills/notes/.hop").symlink_to("../../secret")
    (tmp_path / "skills/notes/link").symlink_to(target)
    with pytest.raises(ConfigurationError, match="notes/link is a link"):
        serving(tmp_path / "skills")


def test_a_link_inside_the_folder_and_a_link_to_the_folder_are_followed(tmp_path):
    write(tmp_path, {"release/LICENSE": "MIT", "release/notes/a": ""})
    (tmp_path / "release/notes/LICENSE").symlink_to("../LICENSE")
    (tmp_path / "current").symlink_to("release")
    mcp = serving(tmp_path / "current")
    assert raw(rpc(mcp, "resources/read", uri="skill://notes/LICENSE")) == b"MIT"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# Notes", "must begin with YAML"),
        (HEAD, "must begin with YAML"),
        ("\ufeff" + HEAD + "---", "byte order mark"),
        (HEAD.encode() + b"---\n\xff", "not UTF-8"),
        ("---\n---", "must have the fields"),
        ("---\n- a\n---", "must have the fields"),
        ("---\nname: notes\n---", "needs a description"),
        ("---\nname: 5\ndescription: a\n---", "needs a name"),
        ("---\nname: No--tes\ndescription: a\n---", "single hyphens"),
        ("---\nname: other\ndescription: a\n---", "that of its folder, 'notes'"),
        (f"---\nname: notes\ndescription: {'a' * 1025}\n---", "1025 characters, and may have 1024"),
        (HEAD + f"compatibility: {'a' * 501}\n---", "may have 500"),
        (HEAD + "when: Use it: often\n---", "line 4 is not YAML"),
        (HEAD + "name: notes\n---", "line 4 has a key that is repeated"),
        (HEAD + "a: &a [1]\nb: *a\n---", "line 5 has a YAML alias"),
        (HEAD + "a: !!python/name:os.getcwd\n---", "line 4 has a YAML alias or tag"),
        (HEAD + "a: .inf\n---", "JSON cannot hold"),
        (HEAD + 'a: "\\ud83d"\n---', "half a character"),
        (HEAD + "a: \0\n---", "not YAML"),
        (HEAD + "a: " + "[\n" * 900 + "]" * 900 + "\n---", "not YAML"),
    ],
    ids=lambda value: repr(value[-30:]),
)
def test_a_bad_skill_md_is_named_at_start_up(tmp_path, text, message):
    with pytest.raises(ConfigurationError, match=f"notes/SKILL.md is not valid: .*{message}"):
        serving(tmp_path, {"SKILL.md": text})


def test_frontmatter_is_read_as_clients_read_it(tmp_path):
    fields = (
        'a: [no, 010, 2026-01-01, 1:30, 1e3, 0x1F, TRUE, ~, "1", 1.50]\n1: "\\ud83d\\ude00"\nb:\n'
    )
    text = (HEAD + fields + "c: |\n  one\n  --- two\n---\nBody\n---\n").replace("\n", "\r\n")
    skill = rpc(serving(tmp_path, {"SKILL.md": text}), "skills/get", uri=MAIN)["skill"]
    assert skill["frontmatter"] == {
        "name": "notes",
        "description": "Take notes.",
        "a": ["no", 10, "2026-01-01", "1:30", 1000, 31, True, None, "1", 1.5],
        "1": "😀",
        "b": None,
        "c": "one\n--- two\n",
    }


def test_any_frontmatter_is_served_or_named(tmp_path):
    pieces = [
        *"\n\n:-[]{},\"'#&*!|>?%@\t\\",
        ": ",
        "  ",
        "a",
        "1",
        "é",
        "\\U99999999",
        "...",
        "---",
    ]
    dice, served = random.Random(1), 0
    for _ in range(300):
        text = HEAD + "x: " + "".join(dice.choices(pieces, k=dice.randint(1, 6))) + "\n---\n"
        with suppress(ConfigurationError):
            mcp = serving(tmp_path, {"SKILL.md": text})
            assert rpc(mcp, "skills/get", uri=MAIN)["skill"]["frontmatter"]["name"] == "notes"
            served += 1
    assert 20 < served < 280


def test_the_limits_are_those_that_every_client_accepts(tmp_path):
    mcp = serving(tmp_path / "many", {str(n): "" for n in range(511)})
    assert len(manifest(mcp)) == 512
    with pytest.raises(ConfigurationError, match="notes has 513 files"):
        serving(tmp_path / "many", {"more": ""})
    room = 16 * 1024 * 1024 - len(HEAD + "---\n")
    serving(tmp_path / "large", {"data": bytes(room)})
    with pytest.raises(ConfigurationError, match="notes has 16,777,217 bytes"):
        serving(tmp_path / "large", {"more": "a"})


def test_other_mistakes_in_a_folder_are_named(tmp_path):
    with pytest.raises(ConfigurationError, match="tests/extensions/lost is not a folder"):
        Server("skilled").skills("lost")
    with pytest.raises(ConfigurationError, match=r"there is no SKILL\.md"):
        Server("skilled").skills(tmp_path)
    with pytest.raises(ConfigurationError, match=r"notes/SKILL\.md' is taken"):
        serving(tmp_path / "two", server=serving(tmp_path / "one"))
    with pytest.raises(ConfigurationError, match="not printable"):
        serving(tmp_path / "lines", {"a\nb": ""})
    write(tmp_path, {"one/other/skill.md": ""})
    with pytest.raises(ConfigurationError, match=r"other/skill\.md must be named SKILL\.md"):
        serving(tmp_path / "one")
    os.mkfifo(tmp_path / "two/notes/pipe")
    with pytest.raises(ConfigurationError, match="pipe is neither a file nor a folder"):
        serving(tmp_path / "two")


@pytest.mark.parametrize("is_allowed", [True, False])
def test_skills_are_included_with_guards_and_keep_their_names(tmp_path, is_allowed):
    inner, outer = Server("inner"), Server("outer")
    outer.include(inner, "team", guards=[lambda request: is_allowed])
    serving(tmp_path, {"unlisted.md": "Only a SKILL.md is in resources/list."}, inner)
    capabilities = rpc(outer, "server/discover")["capabilities"]
    assert capabilities["extensions"] == {SKILLS: {"directoryRead": True}}
    assert len(rpc(outer, "skills/list")["skills"]) == is_allowed
    assert ("contents" in rpc(outer, "resources/read", uri=MAIN)) == is_allowed
    listed = [
        (each["name"], each["description"]) for each in rpc(outer, "resources/list")["resources"]
    ]
    assert listed == [("notes", "Take notes.")] * is_allowed
