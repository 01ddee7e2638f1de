"""One suite, run against every host on a real server."""
