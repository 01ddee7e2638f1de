"""Servers, proxies, several workers, and things that go wrong."""
