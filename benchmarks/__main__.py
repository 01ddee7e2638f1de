"""Measure mcp-asgi beside its peers. docs/performance.md gives the method."""

import argparse
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

from benchmarks import report
from benchmarks.cases import GROUPS, PUBLISHED
from benchmarks.model import US
from benchmarks.runner import run_cases
from benchmarks.servers import LOAD_CORE, NODE, SERVER_CORE, Servers

CASES = {case.name: case for group in GROUPS.values() for case in group.cases}


def positive(kind):
    def number(text):
        if not 0 < kind(text) < float("inf"):
            raise argparse.ArgumentTypeError("it must be more than 0")
        return kind(text)

    return number


def arguments():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    option = parser.add_argument
    option("names", nargs="*", help=f"cases, or groups: {', '.join(GROUPS)} (default: goals)")
    option("--list", action="store_true", help="show the cases")
    option("--rounds", type=positive(int), help="rounds for each contender")
    option("--seconds", type=positive(float), help="the length of a round")
    option("--scale", type=positive(float), default=1, help="multiplies streams and soak counts")
    option("--write", action="store_true", help="update docs/performance.md and its chart")
    option("--serve", metavar="CASE", choices=CASES, help="load one server, for a profiler")
    option("--contender", default=US, help="whose server --serve loads (default: %(default)s)")
    options = parser.parse_args()
    options.names = options.names or ["goals"]
    for name in set(options.names) - CASES.keys() - GROUPS.keys():
        parser.error(f"{name!r} is no case or group. --list shows them.")
    if options.write and (options.scale != 1 or set(options.names) - set(PUBLISHED)):
        parser.error(f"--write takes these groups, at full scale: {', '.join(PUBLISHED)}.")
    return options


def prepare():
    for program in ("wrk", "redis-server", "npm"):
        if shutil.which(program) is None:
            sys.exit(f"The benchmarks need {program}. On Debian: apt-get install {program}")
    install = ["npm", "install", "--silent", "--no-package-lock"]
    subprocess.run(install, cwd=NODE, check=True)
    if SERVER_CORE == LOAD_CORE:
        print("There is one core, so the load will compete with the server.", file=sys.stderr)
    os.sched_setaffinity(0, {LOAD_CORE})
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An import is not to include compiling.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So the servers are ended too.


def serve(case, options, servers):
    """Keep one contender's server under load, for --seconds or until interrupted."""
    contenders = {each.name.lower(): each for each in case.contenders}
    if options.contender.lower() not in contenders:
        sys.exit(f"The contenders of {case.name} are: {', '.join(contenders)}.")
    if case.once or case.name == "import":
        sys.exit(f"{case.name} starts a new process each time, so it has no steady load.")
    name, setup, measure = contenders[options.contender.lower()]
    measure(servers, setup, 0.2, options.scale)
    pid = servers.get(setup).usage.family()[-1]
    print(f"Loading {name}. Try: py-spy record --gil --pid {pid} -d 10 -o profile.svg", flush=True)
    deadline = time.monotonic() + (options.seconds or float("inf"))
    while (left := deadline - time.monotonic()) > 0.1:
        print(report.line(name, measure(servers, setup, min(left, 5), options.scale)), flush=True)


def measure(options, servers):
    """Return whether every answer was right. A missed goal is reported, and is no failure."""
    right = True
    for name, group in GROUPS.items():
        cases = [case for case in group.cases if {name, case.name} & set(options.names)]
        rounds, seconds = options.rounds or group.rounds, options.seconds or group.seconds
        results, began = [], time.monotonic()
        for result in run_cases(cases, servers, rounds, seconds, options.scale):
            print(report.text(result), flush=True)
            results.append(result)
            right = right and not result.errors
        if results:
            print(f"{name}: {report.tally(results)}, in {time.monotonic() - began:.0f} s\n")
            if options.write:
                report.write(name, results)
    return right


def main():
    options = arguments()
    if options.list:
        for name, group in GROUPS.items():
            print(name, *(f"  {case.name:22}{case.title}" for case in group.cases), sep="\n")
        return
    prepare()
    try:
        with Servers() as servers:
            if options.serve:
                serve(CASES[options.serve], options, servers)
            elif not measure(options, servers):
                sys.exit("Some contenders failed: see above.")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
