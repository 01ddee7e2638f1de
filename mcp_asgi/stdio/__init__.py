"""stdio, and other transports on which one client has a connection to itself."""
