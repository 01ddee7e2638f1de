"""`list` and `call`, for `mcp-asgi`, `manage.py mcp` and `flask mcp` alike.

commands    what the adapters call. It imports the rest, and so the extra, only on use
client      lists and calls over any connection, with the official SDK's client
in_memory   a connection to a server in this process
arguments   `name=value` and `name=@file`
questions   a tool's forms, as prompts
display     tables, results and progress
stdout      what the app prints goes to standard error
saving      `--output`
"""
