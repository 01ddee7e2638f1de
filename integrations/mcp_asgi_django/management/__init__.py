"""Django finds the `mcp` command here."""
