"""Users for the hosts that have no model of their own. A flag deletes or deactivates one."""

from dataclasses import dataclass

from tests.tasks.tools import is_set


@dataclass
class User:
    id: str
    is_active: bool = True
    is_authenticated = True

    def get_id(self):
        return self.id


def load_user(name):
    return None if is_set(f"gone-{name}") else User(name, not is_set(f"inactive-{name}"))


def credentials(user):
    return {"X-Key": f"secret-{user.id}"}


def user_of(key):
    return load_user(key.removeprefix("secret-")) if key else None
