"""What a case is: contenders to measure, and goals for the first of them, which is us."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.servers import Setup

METRICS = {
    "cpu_us": "CPU µs",
    "per_second": "Per second",
    "p99_ms": "p99 ms",
    "peak_mib": "Peak MiB",
    "cpu_ms": "CPU ms",
    "kib_each": "KiB each",
    "threads": "Threads",
    "growth_mib": "Growth MiB",
    "cpu_percent": "CPU %",
}
US = "mcp-asgi"
NAMES = {
    "ours": US,
    "typescript": "TypeScript SDK",
    "sdk": "Python SDK",
    "fast": "FastMCP",
    "mcpz": "django-mcpz",
    "bare": "bare view",
}


class Contender(NamedTuple):
    name: str
    setup: Setup
    measure: Callable


@dataclass(frozen=True)
class Better:
    """We are at least `times` as good as another contender."""

    times: float
    against: str = NAMES["sdk"]
    metric: str = "cpu_us"

    def judge(self, ours, theirs):
        ratio = _ratio(ours, theirs) if self.metric == "per_second" else _ratio(theirs, ours)
        return f"{ratio:.2f}x", f"{self.times:g}x {self.against} or better", ratio >= self.times


@dataclass(frozen=True)
class Within:
    """We use at most `times` what another contender uses."""

    times: float
    against: str
    metric: str = "cpu_us"

    def judge(self, ours, theirs):
        # A peak of under 1 MiB says more about the allocator than about the work.
        ratio = _ratio(ours, max(theirs, 1) if self.metric == "peak_mib" else theirs)
        return f"{ratio:.2f}x", f"at most {self.times:g}x {self.against}", ratio <= self.times


@dataclass(frozen=True)
class Adds:
    """We use at most `limit` more than another contender."""

    limit: float
    against: str
    metric: str = "cpu_us"

    def judge(self, ours, theirs):
        more = ours - theirs
        return f"{more:+.0f}", f"at most {self.limit:g} over {self.against}", more <= self.limit


@dataclass(frozen=True)
class Under:
    """Our figure is below a limit."""

    limit: float
    metric: str
    against = US

    def judge(self, ours, _):
        return number(ours), f"under {self.limit:g}", ours < self.limit


def _ratio(one, other):
    return one / other if other > 0 else float("inf")


def number(value):
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    contenders: list[Contender]
    goals: tuple = ()
    once: bool = False  # One round, with no warm-up: it is long, and starts its own process.
    charted: bool = False
    as_difference: bool = False  # Whether its table shows differences, and not ratios.


class Verdict(NamedTuple):
    metric: str
    measured: str
    goal: str
    outcome: str


@dataclass
class Result:
    case: Case
    figures: dict[str, dict[str, float]]  # The medians, by contender.
    errors: dict[str, str]

    def verdicts(self):
        for goal in self.case.goals:
            if US in self.figures and goal.against in self.figures:
                pair = (self.figures[name][goal.metric] for name in (US, goal.against))
                measured, wanted, met = goal.judge(*pair)
                yield Verdict(METRICS[goal.metric], measured, wanted, "met" if met else "missed")
            else:
                yield Verdict(METRICS[goal.metric], "", "", "not measured")
