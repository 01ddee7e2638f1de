"""The manual's Python blocks run: those of one page in order, in a process of their own."""

import re
import subprocess
import sys

import pytest

from tests.harness.processes import ROOT

BLOCK = re.compile(r"(<!-- fragment -->\n)?```python\n(.*?)```", re.DOTALL)
PAGES = [
    path for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")) if BLOCK.search(path.read_text())
]
DJANGO = """
import django
from django.conf import settings
settings.configure(
    SECRET_KEY="docs",
    ROOT_URLCONF="__main__",
    INSTALLED_APPS=[f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions")],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
)
django.setup()
urlpatterns = []
"""


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path):
    text = page.read_text()
    script = [DJANGO] if "django" in text.lower() else []
    for fragment, code in BLOCK.findall(text):
        compile(code, page.name, "exec")
        script += [] if fragment else [code]
    (tmp_path / "page.py").write_text("\n".join(script))
    run = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_the_readmes_links_lead_somewhere():
    targets = re.findall(r"\]\(([^)#]+)", (ROOT / "README.md").read_text())
    assert [target for target in targets if not (ROOT / target).exists()] == []
    pages = {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} - {"docs/reference.md"}
    assert pages <= set(targets)
