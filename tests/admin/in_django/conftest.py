import os

import django
import pytest

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.admin.desk.settings"
django.setup()

from django.core.management import call_command  # noqa: E402
from django.core.signals import request_finished, request_started  # noqa: E402
from django.db import close_old_connections, transaction  # noqa: E402

from tests.admin.desk.data import seed  # noqa: E402
from tests.admin.in_django.support import Agent  # noqa: E402


@pytest.fixture(scope="session")
def tables():
    for signal in (request_started, request_finished):
        signal.disconnect(close_old_connections)
    call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=True)
    seed()


@pytest.fixture(autouse=True)
def undone(tables):
    block = transaction.atomic()
    block._from_testcase = True
    with block:
        yield
        transaction.set_rollback(True)


@pytest.fixture
def ann():
    return Agent("ann")


@pytest.fixture
def root():
    return Agent("root")
