"""Measure mcp-asgi beside its peers: `python -m benchmarks --help`."""
