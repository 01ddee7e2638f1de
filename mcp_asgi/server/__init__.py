"""The stateless core: one request in, one result out, whatever the transport."""
