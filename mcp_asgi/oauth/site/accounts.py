"""The site's users: load one by id, and tell whether their login still stands."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from msgspec import Struct

from mcp_asgi.handlers.caller import Caller, is_active, user_field, user_id_of
from mcp_asgi.handlers.introspection import signature_of
from mcp_asgi.handlers.signature import Signature
from mcp_asgi.oauth.bearer import none_if_missing
from mcp_asgi.protocol.errors import ConfigurationError, Refusal
from mcp_asgi.runtime.job import Job
from mcp_asgi.store.base import digest, report_outage

# Where Django, Flask-Security and the common templates keep what changes with a password.
_PASSWORD_FIELDS = ("password", "password_hash", "hashed_password", "fs_uniquifier")
_NAME_FIELDS = ("username", "email")
# Every driver and ORM has the first two names, for a database that is down, locked or full.
# The last is SQLAlchemy's, for a pool whose connections are all waiting.
_OUTAGES = {"OperationalError", "InterfaceError", "TimeoutError"}


class Login(Struct, frozen=True, kw_only=True):
    """A user at one tenant, for as long as their password stays the same. This is stored."""

    realm: str
    user_id: str
    fingerprint: str


class AppFunction:
    """A function of the app's that takes some text, and perhaps the request and dependencies."""

    def __init__(self, function: Callable[..., Any], option: str, *takes: str) -> None:
        try:
            self._signature = Signature(function, {})
        except (TypeError, ValueError) as error:
            raise ConfigurationError(
                f"SiteLogin cannot call {option}=, because {error}. Wrap it in a function."
            ) from None
        self._names = list(self._signature.fields)[: len(takes)]
        parameters = signature_of(function).parameters
        others = [parameters[name] for name in list(self._signature.fields)[len(takes) :]]
        if len(self._names) < len(takes) or any(each.default is each.empty for each in others):
            raise ConfigurationError(
                f"SiteLogin's {option}= must take {' and '.join(takes)}. Beside that it can have "
                "only `request` and FastAPI dependencies, so wrap it in a function of that form."
            )

    async def __call__(self, caller: Caller, *values: str) -> Any:
        signature = self._signature
        arguments: dict[str, Any] = dict(zip(self._names, values, strict=True))
        if signature.injects:
            arguments |= dict.fromkeys(signature.requests, caller.request)
            arguments |= await caller.solve_dependencies(signature)
        return await none_if_missing(Job(caller).run(partial(signature.function, **arguments)))


class Accounts:
    def __init__(self, load_user: Callable[..., Any] | None) -> None:
        self._load_user = load_user and AppFunction(load_user, "load_user", "a user's id")

    async def load(self, caller: Caller, user_id: str) -> Any:
        """Return the active user who has this id, or None."""
        with _unavailable_in_outage():
            if self._load_user is None:
                user = await none_if_missing(caller.load_user(user_id))
            else:
                user = await self._load_user(caller, user_id)
        return user if is_active(user) else None

    async def user_of(self, caller: Caller, login: Login) -> Any:
        """Return the user, or None if they are gone, inactive or have a new password."""
        user = await self.load(caller, login.user_id)
        if user is None or user_id_of(user) != login.user_id:
            return None
        return user if fingerprint(user, login.user_id) == login.fingerprint else None

    async def load_visitor(self, caller: Caller, user_id: str) -> Any:
        """Load whoever has just logged in as their calls will, so that a mistake shows now."""
        if not user_id:
            raise ConfigurationError(
                "SiteLogin's guard has let a browser in, but the request has no user. If your "
                "login keeps the user somewhere else, give the mount identify=."
            )
        user = await self.load(caller, user_id)
        if user is None:
            raise Refusal(403, "Your account is not active, or the site cannot load it by its id.")
        if user_id_of(user) != user_id:
            raise ConfigurationError(
                "SiteLogin's load_user= gives another user than the one who is logged in. It must "
                "look users up by their get_id(), pk or id."
            )
        return user


@contextmanager
def _unavailable_in_outage() -> Iterator[None]:
    """Answer 503 while the users' database is down, so that clients keep their tokens."""
    try:
        yield
    except Exception as error:
        if _OUTAGES.isdisjoint(cls.__name__ for cls in type(error).__mro__):
            raise
        raise report_outage("A user cannot be loaded", error) from error


def fingerprint(user: Any, user_id: str) -> str:
    """A digest that changes with the user's password, or with their name if they have none.

    An id alone is not enough. A new user may get a deleted one's, and each tenant's database has
    its own user 1.
    """
    values = _texts(user, _PASSWORD_FIELDS) or _texts(user, _NAME_FIELDS)
    return digest(" ".join([user_id, *values]))


def _texts(user: Any, fields: tuple[str, ...]) -> list[str]:
    values = [user_field(user, name) for name in fields]
    # Another kind of object may print differently in each process.
    return [str(value) for value in values if isinstance(value, str | bytes) and value]
