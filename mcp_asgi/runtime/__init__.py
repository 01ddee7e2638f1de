"""Run one set of coroutines on an event loop or on a plain thread.

On ASGI the core is awaited. On WSGI the request's thread drives it with `run_blocking`, and
the primitives here block that thread where they would have suspended. The core
awaits nothing but these primitives, so none of its logic needs a synchronous twin.
"""
