"""What `expose_admin` was told to offer, and the secrets that it never does."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from django.apps import apps
from django.core.exceptions import FieldDoesNotExist
from django.db import models

from mcp_asgi import ConfigurationError

ModelName = type[models.Model] | str

_SECRET_NAME = re.compile(
    r"pass(word|wd|phrase|code)|secret(?!ar)|session_data|(api|access|private)key"
    r"|(^|_)(keys?|tokens?|hash|salt|pass|pwd|pin|otp|totp|jwt|credentials?)\d*($|_)",
    re.IGNORECASE,
)
# The name says nothing for these types: `token_count` and `password_changed` are no secrets.
_HARMLESS_TYPES = (
    models.BooleanField,
    models.DateField,
    models.DecimalField,
    models.DurationField,
    models.FloatField,
    models.IntegerField,
)


@dataclass
class Exposure:
    """Names are looked up on first use, because the site may not have its models yet."""

    site: Any
    read: Sequence[ModelName] | Literal["all"]
    write: Sequence[ModelName]
    hide: Sequence[str]
    show: Sequence[str]

    def __post_init__(self) -> None:
        self._withheld_columns: dict[Any, list[str]] = {}

    def check(self) -> None:
        """Raise `ConfigurationError` for a name that leads nowhere."""
        _ = self._hidden, self._shown, self.readable, self.writable

    @cached_property
    def writable(self) -> list[Any]:
        return [self._registered(name) for name in self.write]

    @cached_property
    def readable(self) -> list[Any]:
        if self.read == "all":
            named = filter(self.site.is_registered, apps.get_models())
            return [each for each in named if not self.is_withheld(each, each._meta.pk.name)]
        return list(dict.fromkeys([*map(self._registered, self.read), *self.writable]))

    def is_hidden(self, model: Any, name: str) -> bool:
        return _lists(self._hidden, model, name)

    def is_shown(self, model: Any, name: str) -> bool:
        return _lists(self._shown, model, name)

    def is_withheld(self, model: Any, path: str) -> bool:
        """Whether a field, a computed column or any step of `a__b` is a secret or in `hide=`."""
        name, _, rest = path.partition("__")
        field = field_of(model, name)
        if self.is_hidden(model, field.name if field else name):
            return True
        if field and field.related_model:
            related = field.related_model
            target = (
                field.target_field if isinstance(field, models.ForeignKey) else related._meta.pk
            )
            return self.is_withheld(related, target.name) or self.is_withheld(related, rest)
        if isinstance(field, _HARMLESS_TYPES) or self.is_shown(model, name):
            return False
        return bool(_SECRET_NAME.search(name))

    def withheld_columns(self, model: Any) -> list[str]:
        if model not in self._withheld_columns:
            names = (each.name for each in model._meta.concrete_fields if not each.is_relation)
            self._withheld_columns[model] = [n for n in names if self.is_withheld(model, n)]
        return self._withheld_columns[model]

    @cached_property
    def _hidden(self) -> list[tuple[Any, str]]:
        return [self._field(name) for name in self.hide]

    @cached_property
    def _shown(self) -> list[tuple[Any, str]]:
        shown = [self._field(name) for name in self.show]
        if any(name == "password" and hasattr(model, "set_password") for model, name in shown):
            raise ConfigurationError("expose_admin: show= cannot name a user's password.")
        return shown

    def _registered(self, name: ModelName) -> Any:
        model = _model(name)
        subject = f"expose_admin: {model._meta.label_lower}"
        if not self.site.is_registered(model):
            raise ConfigurationError(f"{subject} is not registered on this admin site.")
        if self.is_withheld(model, model._meta.pk.name):
            raise ConfigurationError(
                f"{subject} has a primary key that looks like a secret. "
                f'If it is none, pass show=["{model._meta.label_lower}.{model._meta.pk.name}"].'
            )
        return model

    def _field(self, dotted: str) -> tuple[Any, str]:
        label, _, name = dotted.rpartition(".")
        model = _model(label or dotted)
        admin = self.site.get_model_admin(model) if self.site.is_registered(model) else None
        if field := field_of(model, name):
            return field.model._meta.concrete_model, field.name
        if name != "__str__" and (hasattr(model, name) or hasattr(admin, name)):
            return model._meta.concrete_model, name
        raise ConfigurationError(f"expose_admin: {label} has no field or column {name!r}.")


def field_of(model: Any, name: str) -> Any:
    try:
        return model._meta.get_field(name)
    except FieldDoesNotExist:
        return None


def _lists(fields: Iterable[tuple[Any, str]], model: Any, name: str) -> bool:
    """A field is the same in a model's proxies and children."""
    return any(name == listed and issubclass(model, owner) for owner, listed in fields)


def _model(name: ModelName) -> Any:
    try:
        return apps.get_model(name) if isinstance(name, str) else name
    except LookupError, ValueError:
        raise ConfigurationError(f'expose_admin: {name!r} is no "app_label.modelname".') from None
