"""The entry point of a server under test. The variable BENCH_SETUP says which one."""

import json
import os
from importlib import import_module

from benchmarks.apps.hosts import HOSTS

setup = json.loads(os.environ["BENCH_SETUP"])


def library():
    return import_module(f"benchmarks.apps.{setup['library']}")


if setup["host"] != "stdio":
    host = HOSTS[setup["host"].partition("-")[0]](setup)
    app = host.bare() if setup["library"] == "bare" else library().app(setup, host)
elif setup["library"] == "ours":
    mcp = library().build(setup)
else:
    library().stdio(setup)
