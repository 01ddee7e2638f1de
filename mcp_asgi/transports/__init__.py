"""Ways to reach a server, and the session layer that they share for older clients."""
