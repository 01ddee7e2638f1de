"""The cases, by group."""

from typing import NamedTuple

from benchmarks import work
from benchmarks.lasting import Abandon, FanOut, IdleStreams, ManyCalls, Rest
from benchmarks.load import Dialogue, Stdio, Wrk, importing
from benchmarks.model import NAMES, Better, Case, Contender, Under, Within
from benchmarks.servers import Setup
from benchmarks.work import LOGIN, SESSION, SSE

HOSTS = {
    "starlette": "Starlette",
    "fastapi": "FastAPI",
    "flask": "Flask",
    "django-wsgi": "Django WSGI",
    "django-asgi": "Django ASGI",
    "django-fast": "Django's fast path",
}
NO_SLOWER = Better(1)
SMALLER = "the smaller size"
STOCK = "stock SDK"


def contender(library, measure, name=None, mode="json", host="starlette", **options):
    if library != "ours" and host == "django-fast":
        host = "django-asgi"  # The fast path is ours alone.
    setup = Setup(library, host, "json" if library == "ours" else mode, **options)
    return Contender(name or NAMES[library], setup, measure)


def case(name, title, measure, peers="", *goals, once=False, **options):
    contenders = [contender(each, measure, **options) for each in ("ours", *peers.split())]
    return Case(name, title, contenders, goals, once)


def beside_stock(name, title, measure, peers, factor):
    """On the smallest calls the SDK's idle tracing is a large share, so show it both ways."""
    contenders = [contender(each, measure) for each in ("ours", *peers.split())]
    contenders.insert(2, contender("sdk", measure, STOCK, stock=True))
    return Case(name, title, contenders, (Better(factor), Better(factor, STOCK)))


def grown(name, title, measure, smaller, small=None, **options):
    """A case beside a smaller one of ours. Both get new processes, to show their peak memory."""
    contenders = [
        contender("ours", measure, only_for=name, **options),
        contender("ours", smaller, SMALLER, only_for=f"{name}, small", **options | (small or {})),
        contender("sdk", measure, **options),
    ]
    goals = (NO_SLOWER, Within(10, SMALLER), Within(10, SMALLER, "peak_mib"))
    return Case(name, title, contenders, goals)


def idle(name, title, count, era=work.MODERN, host="starlette"):
    # The SDK refuses more than 1,024 listeners.
    contenders = [
        contender("ours", IdleStreams(count, era), host=host),
        contender("sdk", IdleStreams(1000, era)),
    ]
    return Case(name, title, contenders, (Better(1, metric="kib_each"), Under(64, "threads")), True)


def on_each_host(name, title, measure, peers, **options):
    """`peers` names the peers of each framework. We are to be no slower than a library."""
    for host, label in HOSTS.items():
        others = peers.get(host.partition("-")[0], "")
        goals = [Better(1, NAMES[each]) for each in others.split() if each != "bare"]
        yield case(
            f"{name}-{host}", f"{title}, {label}", measure, others, *goals, host=host, **options
        )


ASYNC, SYNC = Wrk(work.add()), Wrk(work.add("add"))
GUARDED = {"starlette": "sdk", "fastapi": "sdk", "django": "mcpz"}
FLAT = Under(5, "growth_mib")

# fmt: off
GOALS = [
    beside_stock("async", "`async def` tool call", ASYNC, "sdk fast bare", 5),
    beside_stock("session", "The same in a 2025 session", Wrk(work.add(era=SESSION)), "sdk fast",
                 5),
    beside_stock("sync", "`def` tool call", SYNC, "sdk fast", 4),
    case("rows", "1,000 typed rows", Wrk(work.rows(1000)), "sdk fast", Better(10)),
    case("list", "List of 200 tools", Wrk(work.list_tools(200)), "sdk fast", Better(100),
         tools=200),
    case("progress", "10 progress events", Wrk(work.progress(10)), "sdk fast", Better(4),
         mode="stream"),
    case("django-fast", "Django ASGI, fast path", SYNC, "mcpz bare", Better(4, "django-mcpz"),
         host="django-fast"),
    case("django-wsgi", "Django WSGI", SYNC, "mcpz bare", Better(1.1, "django-mcpz"),
         host="django-wsgi"),
    case("flask", "Flask", SYNC, "bare", Within(1.2, "bare view"), host="flask"),
    case("stdio", "Round trips on stdio", Stdio(work.add()), "sdk fast",
         Better(3, metric="per_second"), host="stdio"),
    case("import", "Import, and define one tool", importing, "sdk fast",
         Better(3, metric="cpu_ms")),
    idle("idle", "1,000 idle streams", 1000),
    idle("idle-session", "1,000 idle streams of 2025 sessions", 1000, SESSION),
    idle("idle-10k", "10,000 idle streams", 10_000),
    idle("idle-10k-django", "10,000 idle streams, Django's fast path", 10_000, host="django-fast"),
    case("notify", "Notify 1,000 listeners, SQLite", FanOut(1000), "", Under(100, "p99_ms")),
    case("notify-redis", "Notify 1,000 listeners, Redis", FanOut(1000), "", Under(100, "p99_ms"),
         redis=True),
]

WIDE = [
    case("prompt", "Get a prompt", Wrk(work.PROMPT), "sdk", NO_SLOWER),
    *(
        each
        for name, title, job in (
            ("resource", "Read one of {} resources", work.read_resource),
            ("template", "Read the last of {} templates", work.read_template),
            ("resources", "List {} resources", work.list_resources),
        )
        for each in (
            case(f"{name}-{count}", title.format(f"{count:,}"), Wrk(job(count)), "sdk", NO_SLOWER,
                 resources=count)
            for count in (10, 1000)
        )
    ),
    case("question", "A call with a question", Dialogue(work.question()), "sdk", NO_SLOWER),
    case("question-session", "A call with a question, 2025", Dialogue(work.question(era=SESSION)),
         "sdk", NO_SLOWER, mode="stream"),
    case("progress-session", "10 progress events, 2025", Wrk(work.progress(10, era=SESSION)),
         "sdk", NO_SLOWER, mode="stream"),
    case("sse", "A call on legacy SSE", Dialogue(work.add(era=SSE)), "sdk", NO_SLOWER, mode="sse"),
    case("stdio-sync", "A `def` tool on stdio", Stdio(work.add("add")), "sdk",
         Better(1, metric="per_second"), host="stdio"),
    case("gateway", "A call through the gateway", ASYNC, "fast", Better(1, "FastMCP"),
         upstream=True),
    case("django-asgi", "Django ASGI, its own handler", SYNC, "mcpz bare",
         Better(1, "django-mcpz"), host="django-asgi"),
    case("fastapi", "`async def` tool call, FastAPI", ASYNC, "sdk", NO_SLOWER, host="fastapi"),
    case("async-flask", "`async def` tool call, Flask", ASYNC, host="flask"),
    case("async-django", "`async def` tool call, Django WSGI", ASYNC, host="django-wsgi"),
    *on_each_host("guard", "A guarded call", Wrk(work.add("tool_0000", headers=LOGIN)),
                  GUARDED | {"flask": "bare"}, tools=200, guarded=True),
    *on_each_host("filter", "200 tools, half of them hidden",
                  Wrk(work.list_tools(200, ["staff"], headers=LOGIN)), GUARDED,
                  tools=200, guarded=True),
    *on_each_host("view", "A view as a tool", SYNC, {"fastapi": "fast"}, views=True),
    *(
        Case(f"redis-{name}", f"{title}, Redis",
             [contender("ours", measure, redis=True), contender("sdk", measure, mode=mode)],
             (NO_SLOWER,))
        for name, title, measure, mode in (
            ("session", "A call in a 2025 session", Wrk(work.add(era=SESSION)), "json"),
            ("question", "A call with a question, 2025", Dialogue(work.question(era=SESSION)),
             "stream"),
            ("progress", "10 progress events, 2025", Wrk(work.progress(10, era=SESSION)), "stream"),
            ("sse", "A call on legacy SSE", Dialogue(work.add(era=SSE)), "sse"),
        )
    ),
    case("echo-1k", "1 KB each way", Wrk(work.echo(1000)), "sdk", NO_SLOWER),
    case("echo-40k", "40 KB each way", Wrk(work.echo(40_000)), "sdk", NO_SLOWER),
    grown("echo-4m", "4 MB each way, beside 400 KB", Wrk(work.echo(4_000_000), 2),
          Wrk(work.echo(400_000), 2)),
    grown("rows-10k", "10,000 typed rows, beside 1,000", Wrk(work.rows(10_000), 2),
          Wrk(work.rows(1000), 2)),
    grown("list-2k", "List of 2,000 tools, beside 200", Dialogue(work.list_tools(2000), 2),
          Dialogue(work.list_tools(200), 2), small={"tools": 200}, tools=2000),
    grown("progress-100", "100 progress events, beside 10", Wrk(work.progress(100)),
          Wrk(work.progress(10)), mode="stream"),
]

SOAK = [
    case("soak-calls", "500,000 calls", ManyCalls(500_000, ASYNC), "", FLAT, once=True),
    case("soak-sessions", "50,000 abandoned 2025 sessions, each with a stream",
         Abandon(50_000, SESSION), "", FLAT, once=True),
    case("soak-streams", "50,000 abandoned streams", Abandon(50_000), "", FLAT, once=True),
    case("rest", "An idle process", Rest(0), "", Under(1, "cpu_percent"), once=True),
    case("rest-streams", "An idle process with 100 streams", Rest(100), "",
         Under(1, "cpu_percent"), once=True),
]
# fmt: on


class Group(NamedTuple):
    cases: list[Case]
    rounds: int
    seconds: float


# Many short rounds, since a shared machine's speed changes from second to second.
GROUPS = {"goals": Group(GOALS, 15, 0.4), "wide": Group(WIDE, 7, 0.3), "soak": Group(SOAK, 1, 10)}
