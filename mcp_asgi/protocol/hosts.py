"""The value of a `Host` header."""

from functools import lru_cache

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


@lru_cache(64)
def hostname(host: str) -> str:
    return (host if host.endswith("]") else host.rpartition(":")[0] or host).lower()


def is_loopback(host: str) -> bool:
    return hostname(host) in _LOOPBACK
