"""What every store must do. `test_stores.py` runs each rule on each of them."""

import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from mcp_asgi.host import Record


def record(kind, key="a", **fields):
    usual = {"data": "{}", "expires_at": time.time() + 600}
    return Record(kind=kind, key=key, **usual | fields)


def keys(records):
    return "".join(each.key for each in records)


def race(store, work, runners=6):
    start = threading.Barrier(runners)

    def run(_):
        start.wait()
        try:
            return work()
        finally:
            store.release()

    with ThreadPoolExecutor(runners) as threads:
        return list(threads.map(run, range(runners)))


def a_record_comes_back_whole(store, kind):
    saved = record(kind, "a:b", owner="o", tag="t", data='"é 🙂 \\u0000 %s' + "x" * 200_000 + '"')
    assert store.add(saved)
    assert store.get(kind, "a:b") == saved
    assert store.get(kind, "a") is store.get("other", "a:b") is None


def adding_is_all_or_nothing(store, kind):
    assert store.add(record(kind))
    assert not store.add(record(kind, "b"), record(kind, data="[]"))
    assert (store.get(kind, "b"), store.get(kind, "a").data) == (None, "{}")


def a_cap_counts_one_owners_records_of_one_kind(store, kind):
    store.add(record(kind, "old", owner="x", expires_at=time.time() - 1), record(kind, owner="y"))
    assert store.add_capped(1, record(kind, "b", owner="x"), record(kind + "2", owner="x"))
    assert not store.add_capped(1, record(kind, "c", owner="x"), record(kind + "2", "c"))
    assert not store.add_capped(2, record(kind, "c", owner="x"), record(kind + "2"))
    assert (store.count(kind), store.count(kind + "2")) == (2, 1)
    assert store.add_capped(2, record(kind, "c", owner="x"))
    assert store.purge() == 1


def an_update_needs_the_latest_revision(store, kind):
    store.add(first := record(kind))
    second = store.update(replace(first, data="[]", tag="new"))
    assert store.get(kind, "a") == second == replace(first, data="[]", tag="new", revision=1)
    assert store.update(replace(first, data="lost")) is None
    store.delete(kind, "a")
    assert (store.update(second), store.get(kind, "a")) == (None, None)


def of_several_at_once_one_wins(store, kind):
    saved = record(kind)
    assert sum(race(store, lambda: store.add(saved))) == 1
    assert sum(race(store, lambda: store.update(saved) is not None)) == 1
    assert sum(race(store, lambda: store.delete(kind, "a"))) == 1


def records_are_found_by_owner_and_tag_in_order(store, kind):
    rows = [("b", "x", "t", 2), ("a", "x", "u", 1), ("c", "y", "t", 3), ("d", "", "", 4)]
    store.add(*(record(kind, k, owner=o, tag=t, created_at=at) for k, o, t, at in rows))
    store.add(record(kind + "2", "e", owner="x", tag="t"))
    assert keys(store.find(kind, limit=3)) == "dcb"
    assert keys(store.find(kind, owner="x", limit=9, oldest_first=True)) == "ab"
    assert keys(store.find(kind, owner="x", tag="t", limit=9)) == "b"
    assert keys(store.find(kind, owner="", limit=9)) == "d"
    assert (store.count(kind), store.count(kind, tag="t")) == (4, 2)
    store.delete_tagged(kind, "t")
    assert (keys(store.find(kind, limit=9)), store.count(kind + "2")) == ("da", 1)


def what_has_expired_is_gone_and_gets_purged(store, kind):
    store.add(expired := record(kind, expires_at=time.time() - 1), record(kind, "b"))
    assert (store.get(kind, "a"), store.count(kind)) == (None, 1)
    assert keys(store.find(kind, limit=9)) == "b"
    assert store.update(replace(expired, expires_at=time.time() + 60)) is None
    assert not store.delete(kind, "a")
    assert (store.purge(), store.purge()) == (1, 0)
    assert store.add(record(kind))


RULES = [
    a_record_comes_back_whole,
    adding_is_all_or_nothing,
    a_cap_counts_one_owners_records_of_one_kind,
    an_update_needs_the_latest_revision,
    of_several_at_once_one_wins,
    records_are_found_by_owner_and_tag_in_order,
    what_has_expired_is_gone_and_gets_purged,
]


def check(rule, store):
    rule(store, secrets.token_hex(4))
