"""Fuzz what we parse: `python -m tests.fuzz SECONDS [AREA | AREA.TARGET ...]`.

Each target gets that many seconds. With 0, only the examples are run. An input that reaches a new
branch is kept, and changed further.
"""

import random
import sys
import time
import traceback
from importlib import import_module

from tests.fuzz import AREAS
from tests.fuzz.mutating import mutated
from tests.fuzz.targets import Skip, Target, watch

MAX_BYTES = 8192


def load(names):
    found = []
    for name in names:
        module = import_module(f"tests.fuzz.{name.partition('.')[0]}")
        targets = [each for each in vars(module).values() if isinstance(each, Target)]
        if not (chosen := [each for each in targets if name in AREAS or name == each.name]):
            sys.exit(f"There is no target {name}.")
        found += chosen
    return found


def run_examples(names):
    targets = load(names)
    watch()
    for target in targets:
        for example in target.examples:
            try:
                target.run(example)
            except Exception as error:
                error.add_note(f"{target.name} was given {example!r}")
                raise
        print(f"{target.name}: {len(target.examples)} examples")


def follow_branches():
    """Return a list that grows whenever our code, or Authlib's, takes a new branch."""
    monitoring, taken = sys.monitoring, []
    tool, events = monitoring.COVERAGE_ID, monitoring.events

    def note(code, *place):
        if "mcp_asgi" in code.co_filename or "authlib" in code.co_filename:
            taken.append(place)
        return monitoring.DISABLE

    monitoring.use_tool_id(tool, "fuzz")
    for event in (events.BRANCH_LEFT, events.BRANCH_RIGHT):
        monitoring.register_callback(tool, event, note)
    monitoring.set_events(tool, events.BRANCH_LEFT | events.BRANCH_RIGHT)
    return taken


def fuzz(target, seconds, branches):
    """Go on after a fault, and report each kind once. Return how many kinds there were."""
    corpus, faults, runs = list(target.examples), set(), 0
    chance, deadline = random.Random(), time.monotonic() + seconds
    while time.monotonic() < deadline:
        data = mutated(chance.choice(corpus), target.examples, chance)[:MAX_BYTES]
        runs, known = runs + 1, len(branches)
        try:
            target.run(data)
        except Skip:
            continue
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            if (kind := (type(error), place.filename, place.lineno)) not in faults:
                faults.add(kind)
                print(f"FAULT in {target.name}: {data!r}\n{traceback.format_exc()}", flush=True)
        if len(branches) > known or chance.random() < 0.01:
            corpus.append(data)
    print(f"{target.name}: {runs} runs, {len(faults)} faults", flush=True)
    return len(faults)


if __name__ == "__main__":
    seconds, names = int(sys.argv[1]), sys.argv[2:] or AREAS
    if seconds:
        targets, branches = load(names), follow_branches()
        watch()
        sys.exit(bool(sum(fuzz(target, seconds, branches) for target in targets)))
    run_examples(names)
