"""The same body as a view and as a tool, under other people's middleware, on PostgreSQL."""
