"""Results as text, and as the tables of docs/performance.md."""

import datetime
import json
import os
import platform
import re
import subprocess
import textwrap
from collections import Counter
from importlib.metadata import version
from pathlib import Path

from benchmarks import chart
from benchmarks.model import METRICS, NAMES, US, number
from benchmarks.servers import CORES, NODE

DOCS = Path(__file__).parents[1] / "docs"
PACKAGES = "mcp fastmcp django-mcpz starlette fastapi flask django uvicorn granian gunicorn"
UNITS = {"cpu_us": "µs", "cpu_ms": "ms of CPU", "kib_each": "KiB each", "p99_ms": "ms"}


def line(name, figures):
    cells = (f"{METRICS[metric]} {number(value):<9}" for metric, value in figures.items())
    return f"  {name:18}{' '.join(cells)}".rstrip()


def text(result):
    lines = [f"{result.case.name}: {result.case.title}"]
    lines += [line(name, figures) for name, figures in result.figures.items()]
    for name, error in result.errors.items():
        lines += [f"  {name:18}FAILED", textwrap.indent(error, "    ")]
    for metric, measured, goal, outcome in result.verdicts():
        lines.append(f"  {outcome.upper():18}{metric}: {measured} (goal: {goal})")
    return "\n".join(lines) + "\n"


def tally(results):
    outcomes = Counter(each.outcome for result in results for each in result.verdicts())
    return f"{outcomes['met']} of {outcomes.total()} goals met"


def table(results):
    """A row for each case and a column for each contender. A missed goal is in bold."""
    present = dict.fromkeys(each.name for it in results for each in it.case.contenders)
    names = [name for name in dict.fromkeys([*NAMES.values(), *present]) if name in present]
    rows = [[it.case.title, *(_cell(it, name) for name in names)] for it in results]
    rule = ["---", *["--:"] * len(names)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (["Work", *names], rule, *rows))


def _cell(result, name):
    if name not in result.figures or US not in result.figures:
        return "failed" if name in result.errors else ""
    metric = result.case.goals[0].metric if result.case.goals else "cpu_us"
    ours, theirs = result.figures[US][metric], result.figures[name][metric]
    goals = [each for each in result.case.goals if (each.against, each.metric) == (name, metric)]
    if name == US:
        text = f"{number(ours)} {UNITS[metric]}"
    elif result.case.as_difference:
        text = f"{number(theirs)} ({theirs - ours:+.0f})"
    else:
        ratio = theirs / ours
        text = f"{number(theirs)} ({ratio:.{2 if ratio < 2 else 1 if ratio < 20 else 0}f}x)"
    return text if all(goal.judge(ours, theirs)[2] for goal in goals) else f"**{text}**"


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    wrk = subprocess.run(["wrk", "--version"], capture_output=True, text=True).stdout.split()[1]
    redis = re.search(r"v=(\S+)", subprocess.check_output(["redis-server", "-v"], text=True))[1]
    node = subprocess.check_output(["node", "--version"], text=True).strip("v\n")
    typescript = json.loads((NODE / "package.json").read_text())["dependencies"]
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES.split())
    return (
        f"Measured on {datetime.date.today()}, on {model[1] if model else platform.machine()} with "
        f"{len(CORES)} cores and {memory:.0f} GiB, under {platform.system()}.\n"
        f"{platform.python_implementation()} {platform.python_version()}, Node {node}, wrk {wrk}, "
        f"Redis {redis}, TypeScript SDK {typescript['@modelcontextprotocol/server']},\n{versions}."
    )


def write(group, results, docs=DOCS):
    """Replace what stands between `<!-- name -->` and `<!-- /name -->`."""
    if group == "goals":
        (docs / "performance.svg").write_text(chart.draw(results), "utf-8")
    page = (docs / "performance.md").read_text("utf-8")
    for name, block in {group: table(results), "machine": machine()}.items():
        start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
        head, tail = page[: page.index(start)], page[page.index(end) :]
        page = "\n\n".join([head + start, block, tail])
    (docs / "performance.md").write_text(page, "utf-8")
