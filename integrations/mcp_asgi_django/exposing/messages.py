"""The storage that `django.contrib.messages` finds on a request to an exposed view."""

from typing import Any

from django.contrib.messages import constants
from django.contrib.messages.storage.base import BaseStorage

from mcp_asgi.expose import Message, SubRequest
from mcp_asgi_django.exposing import forms


class ViewMessages(BaseStorage):
    """The view's messages are for the model. The user's own stay where they are, unread."""

    def __init__(self, sub: SubRequest) -> None:
        super().__init__(None)  # type: ignore[arg-type]
        self._kept = sub.response.messages

    def add(self, level: int, message: object, extra_tags: Any = "") -> None:
        reached = (tag for at, tag in reversed(constants.DEFAULT_TAGS.items()) if int(level) >= at)
        if message and int(level) >= constants.INFO:
            self._kept.append(Message(next(reached), forms.plain_text(message)))

    def _get(self, *args: Any, **kwargs: Any) -> tuple[list[Any], bool]:
        return [], True

    def _store(self, *args: Any, **kwargs: Any) -> list[Any]:
        return []
