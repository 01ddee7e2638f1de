"""Results as text, and as the tables of docs/performance.md."""

import datetime
import os
import platform
import re
import subprocess
import textwrap
from collections import Counter
from importlib.metadata import version
from pathlib import Path

from benchmarks import chart
from benchmarks.model import METRICS, number
from benchmarks.servers import CORES

DOCS = Path(__file__).parents[1] / "docs"
PACKAGES = "mcp-asgi mcp fastmcp django-mcpz starlette fastapi flask django uvicorn gunicorn"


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


def table(heads, rows, numeric):
    rule = ["--:" if head in numeric else "---" for head in heads]
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, rule, *rows))


def goals_table(results):
    rows = [
        [
            result.case.title,
            metric,
            measured,
            goal,
            outcome if outcome == "met" else f"**{outcome}**",
        ]
        for result in results
        for metric, measured, goal, outcome in result.verdicts()
    ]
    return table(["Work", "Figure", "Measured", "Goal", "Outcome"], rows, ["Measured"])


def figures_tables(results):
    """One table for each kind of case, so that no column is mostly empty."""
    kinds = {}
    for result in results:
        metrics = max(map(tuple, result.figures.values()), key=len, default=())
        kinds.setdefault(metrics, []).append(result)
    for metrics, members in kinds.items():
        heads = [METRICS[metric] for metric in metrics]
        rows = [row for result in members for row in _rows(result, metrics)]
        yield table(["Case", "Server", *heads], rows, heads)


def _rows(result, metrics):
    for index, (name, *_) in enumerate(result.case.contenders):
        found = result.figures.get(name, {})
        cells = [number(found[metric]) if metric in found else "" for metric in metrics]
        title = "" if index else f"{result.case.title} (`{result.case.name}`)"
        yield [title, name + " (**failed**)" * (name in result.errors), *cells]


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    wrk = subprocess.run(["wrk", "--version"], capture_output=True, text=True).stdout.split()[1]
    redis = re.search(r"v=(\S+)", subprocess.check_output(["redis-server", "-v"], text=True))[1]
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES.split())
    return (
        f"- {model[1] if model else platform.machine()}, {len(CORES)} cores, {memory:.0f} GiB, "
        f"{platform.system()} on {platform.machine()}\n"
        f"- {platform.python_implementation()} {platform.python_version()}, wrk {wrk}, "
        f"Redis {redis}\n- {versions}"
    )


def write(group, results, rounds, seconds, docs=DOCS):
    """Replace what stands between `<!-- name -->` and `<!-- /name -->`."""
    summary = (
        f"`python -m benchmarks {group} --rounds {rounds} --seconds {seconds:g}`, "
        f"on {datetime.date.today()}: {tally(results)}."
    )
    parts = {group: [summary, goals_table(results), *figures_tables(results)]}
    parts["machine"] = [machine()]
    if group == "goals":
        (docs / "performance.svg").write_text(chart.draw(results), "utf-8")
        parts["chart"] = ["![Server CPU per request, beside the peers](performance.svg)"]
    page = (docs / "performance.md").read_text("utf-8")
    for name, blocks in parts.items():
        start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
        head, tail = page[: page.index(start)], page[page.index(end) :]
        page = "\n\n".join([head + start, *blocks, tail])
    (docs / "performance.md").write_text(page, "utf-8")
