"""Put a user on a request for one call, without touching its session."""

from typing import Any


def set_user(request: Any, user: Any) -> None:
    async def auser() -> Any:
        return user

    request.user, request.auser = user, auser
