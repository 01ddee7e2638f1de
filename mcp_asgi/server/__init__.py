"""`Server`, and the way from a request to the handler that answers it."""
