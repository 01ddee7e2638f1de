"""`admin_search` beside the admin's change list, on PostgreSQL: `python -m benchmarks.admin`."""

import os
import statistics
import time
import tracemalloc
from functools import partial

import django

from tests.harness.processes import postgres

FILL = """
INSERT INTO desk_ticket (tenant, title, body, status, price, cost, reference, urgent, due, details,
                         file, customer_id)
SELECT 'north', 'Ticket ' || n, repeat('text ', 20), (ARRAY['open', 'closed'])[n %% 2 + 1],
       n %% 1000, 0, '', false, now(), '{}', '', n %% 2 + 1
FROM generate_series(%s::int, %s::int) AS n
"""
CASES = {
    "first page": ({}, {}),
    "filter": ({"status__exact": "open"}, {"filters": {"status": "open"}}),
    "search": ({"q": "Ticket 777"}, {"search": "Ticket 777"}),
    "sorted": ({"o": "3"}, {"order_by": ["price"]}),
}


def measure(calls):
    """For each call, the median of five times in ms, taken in turns, and Python's peak in kB."""
    times = [[] for _ in calls]
    for _ in range(6):
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    for call, own in zip(calls, times, strict=True):
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield f"{statistics.median(own[1:]) * 1000:6.0f} ms {peak / 1000:6.0f} kB"


def main(db):
    os.environ["DESK_POSTGRES"] = str(db.info.port)
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.admin.desk.settings"
    django.setup()
    from django.core.management import call_command

    from tests.admin.desk.data import seed
    from tests.admin.in_django.support import Agent

    call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=True)
    seed()
    ann = Agent("ann")

    def change_list(query):
        assert ann.browser.get("/admin/desk/ticket/", query).status_code == 200

    for first, last in ((1, 10_000), (10_001, 1_000_000)):
        db.execute(FILL, (first, last))
        db.execute("VACUUM ANALYZE")
        for name, (query, arguments) in CASES.items():
            calls = [partial(change_list, query), partial(ann, "search", "ticket", **arguments)]
            page, tool = measure(calls)
            print(f"{last:>9,} {name:<10} change list {page}   admin_search {tool}", flush=True)


if __name__ == "__main__":
    with postgres() as database:
        main(database)
