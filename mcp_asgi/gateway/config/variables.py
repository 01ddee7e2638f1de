"""Fill in `${NAME}` and its relatives."""

import os
import re
from collections.abc import Container
from pathlib import Path

from mcp_asgi.gateway.config.dialect import Dialect

# opencode writes {env:NAME}, with no dollar sign.
_VARIABLE = re.compile(r"(?:\$?\{env:|\$\{)([^{}]*?)(?::-([^{}]*))?\}")
# VS Code's variables that depend on the state of the editor.
_EDITORS_OWN = re.compile(r"\w+:.*|(file|relativeFile|selectedText|lineNumber|execPath)[A-Za-z]*")


def expand(text: str, dialect: Dialect, left_to_command: Container[str] = ()) -> str:
    """Raise ValueError for a variable with no value, unless the command may expand it itself."""
    if dialect.client == "Codex":
        return text  # It has no variables, and keys such as `env_vars` in their place.

    def value_of(match: re.Match[str]) -> str:
        name, default = match.groups()
        value = os.environ.get(name, predefined(dialect).get(name))
        if default is not None:
            return value or default
        if value is not None:
            return value
        if name in left_to_command or dialect.client == "Claude Desktop":
            return match[0]
        if name.startswith("input:"):
            raise ValueError(f"a bridge cannot prompt for {match[0]}. Use an environment variable")
        if _EDITORS_OWN.fullmatch(name):
            raise ValueError(f"{match[0]} is not supported, as only the editor knows its value")
        raise ValueError(f"the environment variable {name} is not set")

    return _VARIABLE.sub(value_of, text)


def predefined(dialect: Dialect) -> dict[str, str]:
    folders = (
        "workspaceFolder",
        "workspaceRoot",
        "cwd",
        "CLAUDE_PROJECT_DIR",
        "CLAUDE_PLUGIN_ROOT",
    )
    return dict.fromkeys(folders, str(dialect.workspace)) | {
        "workspaceFolderBasename": dialect.workspace.name,
        "userHome": str(Path.home()),
        "pathSeparator": os.sep,
        "/": os.sep,
    }
