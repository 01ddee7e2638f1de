"""Check Django's store, in a process of its own: python -m tests.store.on_django DATABASE"""

import json
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connection, transaction

from mcp_asgi_django.store import DjangoStore
from tests.store import contract

settings.configure(
    INSTALLED_APPS=["mcp_asgi_django"], DATABASES={"default": json.loads(sys.argv[1])}
)
django.setup()

# What the first migration's table held must open after all later ones.
call_command("migrate", "mcp_asgi_django", "0001", verbosity=0)
COLUMNS = "id, kind, owner, tag, data, created_at, expires_at, revision"
with closing(sqlite3.connect(":memory:")) as first, connection.cursor() as cursor:
    first.executescript(Path(__file__).with_name("schema_1.sql").read_text())
    rows = first.execute(f"SELECT {COLUMNS.replace('expires_at', '1e11')} FROM mcp_asgi_record")
    rows = rows.fetchall()
    insert = f"INSERT INTO mcp_asgi_django_record ({COLUMNS}) VALUES ({', '.join(['%s'] * 8)})"
    cursor.executemany(insert, rows)
call_command("migrate", verbosity=0)
store = DjangoStore()
assert [store.get(*row[0].split(":")).data for row in rows] == [row[4] for row in rows] != []

for rule in contract.RULES:
    contract.check(rule, store)

with suppress(LookupError), transaction.atomic():
    store.add(contract.record("kept"))
    raise LookupError
assert store.get("kept", "a"), "The app's rollback has undone the store's write."
print("All is well.")
