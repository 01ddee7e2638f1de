"""The HTTP endpoint, and the drivers and wrappers that connect it to ASGI and WSGI."""
