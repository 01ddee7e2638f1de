"""Run a case's contenders in alternating rounds, and take the medians."""

from statistics import median
from subprocess import CalledProcessError

from benchmarks.model import Result
from benchmarks.work import WrongAnswer

WARM_UP_SECONDS = 0.25


def run_case(case, servers, rounds, seconds, scale=1):
    """A contender that fails gets an error in place of figures, and the others go on."""
    samples, errors = {each.name: [] for each in case.contenders}, {}
    lengths = [seconds] if case.once else [min(seconds, WARM_UP_SECONDS), *[seconds] * rounds]
    for turn, length in enumerate(lengths):
        # Every other round runs backwards, so that a drifting machine favours nobody.
        for name, setup, measure in case.contenders[:: -1 if turn % 2 else 1]:
            if name in errors:
                continue
            try:
                samples[name].append(measure(servers, setup, length, scale))
            # The harness asserts that a server has started.
            except (WrongAnswer, OSError, AssertionError, CalledProcessError) as error:
                errors[name] = f"{type(error).__name__}: {error}\n{servers.drop(setup)}".strip()
    figures = {
        name: {metric: median(each[metric] for each in found[-rounds:]) for metric in found[0]}
        for name, found in samples.items()
        if name not in errors
    }
    return Result(case, figures, errors)


def run_cases(cases, servers, rounds, seconds, scale):
    for index, case in enumerate(cases):
        servers.keep_only(each.setup for later in cases[index:] for each in later.contenders)
        yield run_case(case, servers, rounds, seconds, scale)
