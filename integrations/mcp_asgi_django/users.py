"""Load a user, and put them on a request for one call, without touching its session."""

from typing import Any

from django.contrib.auth import get_user_model


def load_by_key(user_id: str) -> Any:
    return get_user_model()._default_manager.get(pk=user_id)


def set_user(request: Any, user: Any) -> None:
    async def auser() -> Any:
        return user

    request.user, request.auser = user, auser
