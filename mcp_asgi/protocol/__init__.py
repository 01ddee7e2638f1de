"""JSON-RPC, protocol versions, errors and content types. Nothing here does I/O."""
