"""The layout that docs/architecture.md promises. import-linter holds the order of the packages."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parent.parent
FILES = {
    ".".join(path.relative_to(folder).with_suffix("").parts).removesuffix(".__init__"): path
    for folder in (ROOT, ROOT / "integrations")
    for path in folder.glob("mcp_asgi*/**/*.py")
}


def imports(module):
    """Our modules that one names anywhere: in functions, under TYPE_CHECKING, or to be loaded."""
    found = set()
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in FILES else node.module for name in names}
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            found |= {arg.value for arg in node.args if isinstance(arg, ast.Constant)}
    return found & FILES.keys()


def test_no_files_import_each_other_in_a_circle():
    order = list(TopologicalSorter({module: imports(module) for module in FILES}).static_order())
    assert order.index("mcp_asgi.server.server") < order.index("mcp_asgi_django.urls")


def test_adapters_import_only_the_public_modules():
    used = {name for module in FILES if module.startswith("mcp_asgi_") for name in imports(module)}
    core = {name for name in used if not name.startswith("mcp_asgi_")}
    public = ("host", "expose", "oauth", "extensions.tasks")
    assert core == {"mcp_asgi", *(f"mcp_asgi.{name}" for name in public)}
