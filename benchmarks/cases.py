"""The cases, by group."""

from typing import NamedTuple

from benchmarks import work
from benchmarks.apps.shapes import SHAPES
from benchmarks.lasting import Abandon, FanOut, IdleStreams, ManyCalls, Rest
from benchmarks.load import Dialogue, Stdio, Wrk, importing, other_url
from benchmarks.model import NAMES, US, Adds, Better, Case, Contender, Under, Within
from benchmarks.servers import Setup
from benchmarks.work import LOGIN, SESSION, SSE

HOSTS = {
    "starlette": "Starlette",
    "fastapi": "FastAPI",
    "flask": "Flask",
    "django-wsgi": "Django WSGI",
    "django-asgi": "Django's own ASGI handler",
    "django-fast": "Django ASGI",
}
SHAPE_TITLES = {
    "dataclasses": "dataclasses",
    "models": "pydantic models",
    "typed_dicts": "`TypedDict`s",
    "dicts": "untyped dicts",
    "sqlalchemy": "SQLAlchemy objects",
    "django": "Django objects",
}
NO_SLOWER = Better(1)
SMALLER = "the smaller size"
TYPESCRIPT, MCPZ = NAMES["typescript"], NAMES["mcpz"]


def contender(library, measure, name=None, mode="json", host="starlette", **options):
    if library == "typescript":  # One process serves every case, since it is slow to warm up.
        return Contender(TYPESCRIPT, Setup(library), measure)
    if library != "ours" and host == "django-fast":
        host = "django-asgi"  # The peers have only Django's own handler.
    setup = Setup(library, host, mode="json" if library == "ours" else mode, **options)
    return Contender(name or NAMES[library], setup, measure)


def case(name, title, measure, peers="", *goals, once=False, charted=False, **options):
    contenders = [contender(each, measure, **options) for each in ("ours", *peers.split())]
    return Case(name, title, contenders, goals, once, charted)


def rows(shape, script):
    """TypeScript has one shape for them all: plain objects."""
    measure, objects = (Wrk(work.rows(1000, each, script)) for each in (shape, "dataclasses"))
    contenders = [contender("ours", measure), contender("typescript", objects)]
    title = f"1,000 {SHAPE_TITLES[shape]}{'' if script == 'ascii' else ', not ASCII'}"
    return Case(f"{shape}-{script}", title, [*contenders, contender("sdk", measure)], (NO_SLOWER,))


def with_token(name, title, peer, tokens=1, host="starlette", **options):
    """A call with a token and an audit record, beside one with neither or with a peer's token."""
    tool = "add_async" if host == "starlette" else "add"
    # Audit records are written in the background, so the last batch comes after the round.
    measure = Wrk(work.add(tool, headers=LOGIN), settle=0.3)
    options |= {"host": host, "tokens": tokens}
    if peer:
        other, goal = contender(peer, measure, **options), Better(1, NAMES[peer])
    else:
        other = contender("ours", Wrk(work.add(tool)), "no token", host=host)
        goal = Adds(100, other.name)
    contenders = [contender("tokens", measure, US, **options), other]
    return Case(name, title, contenders, (goal,), as_difference=not peer)


def beside_no_mount(host):
    options = {"host": host, "server": "none"}
    contenders = [contender("ours", other_url, **options)]
    contenders.append(contender("bare", other_url, "no mount", **options))
    return Case(f"other-{host}", HOSTS[host], contenders, as_difference=True)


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


def on_each_host(name, title, measure, peers, skip=None, **options):
    """`peers` names the peers of each framework. We are to be no slower than a library."""
    for host, label in HOSTS.items():
        if host == skip:
            continue
        others = peers.get(host.partition("-")[0], "")
        goals = [Better(1, NAMES[each]) for each in others.split() if each != "bare"]
        yield case(
            f"{name}-{host}", f"{title}, {label}", measure, others, *goals, host=host, **options
        )


ASYNC, SYNC = Wrk(work.add()), Wrk(work.add("add"))
GUARDED = {"starlette": "sdk", "fastapi": "sdk", "django": "mcpz"}
GUARDED_CALL = Wrk(work.add("tool_0000", headers=LOGIN))
FILTERED_LIST = Wrk(work.list_tools(200, ["staff"], headers=LOGIN))
FLAT = Under(5, "growth_mib")

# fmt: off
GOALS = [
    case("async", "A small call", ASYNC, "typescript sdk fast bare", Better(2, TYPESCRIPT),
         Better(5), charted=True),
    case("granian", "The same on granian", ASYNC, "typescript sdk bare", Better(2, TYPESCRIPT),
         Better(5), server="granian"),
    case("sync", "The same, to a `def` tool", SYNC, "sdk fast", Better(5)),
    case("rows", "1,000 dataclasses", Wrk(work.rows(1000)), "typescript sdk fast",
         Better(2, TYPESCRIPT), Better(10), charted=True),
    case("progress", "10 progress events", Wrk(work.progress(10)), "typescript sdk fast",
         Better(10), mode="stream", charted=True),
    case("list", "A list of 200 tools", Wrk(work.list_tools(200)), "typescript sdk fast",
         Better(100), tools=200, charted=True),
    case("flask", "A call on Flask", SYNC, "bare", Within(1.2, "bare view"), host="flask",
         charted=True),
    case("django-wsgi", "A call on Django, WSGI", SYNC, "mcpz bare", Better(1.1, MCPZ),
         host="django-wsgi", charted=True),
    case("guard-django-wsgi", "The same, guarded", GUARDED_CALL, "mcpz", Better(1.1, MCPZ),
         host="django-wsgi", tools=200, guarded=True),
    case("filter-django-wsgi", "A list there, half of it hidden", FILTERED_LIST, "mcpz",
         Better(1.1, MCPZ), host="django-wsgi", tools=200, guarded=True),
    case("django-fast", "A call on Django, ASGI", SYNC, "mcpz bare", Better(4, MCPZ),
         host="django-fast", charted=True),
]

PAYLOADS = [
    *(
        rows(shape, script)
        for shape in SHAPES
        for script in ("ascii", "unicode")
        if (shape, script) != ("dataclasses", "ascii")  # That one is among the goals.
    ),
    case("upload-10k", "An upload of 10 KB", Wrk(work.upload(10_000)), "typescript sdk", NO_SLOWER),
    case("upload-2m", "An upload of 2 MB", Wrk(work.upload(2_000_000), 2), "typescript sdk",
         NO_SLOWER),
]

TOKENS = [
    with_token("token", "A call on Starlette", None),
    with_token("token-1m", "The same, with a million tokens stored", None, 1_000_000),
    with_token("token-flask", "A call on Flask", None, host="flask"),
    with_token("token-django", "A call on Django, WSGI", None, host="django-wsgi"),
    with_token("token-user", "The same, with the user in the database", "mcpz", host="django-wsgi",
               user_in_database=True),
]

OTHER_URLS = [beside_no_mount(host) for host in HOSTS if host != "django-asgi"]

STREAMS = [
    case("import", "Import, and define one tool", importing, "sdk fast",
         Better(3, metric="cpu_ms")),
    idle("idle-session", "1,000 idle streams of 2025 sessions", 1000, SESSION),
    idle("idle-10k", "10,000 idle streams", 10_000),
    idle("idle-10k-django", "10,000 idle streams, Django ASGI", 10_000, host="django-fast"),
    case("notify", "Notify 1,000 listeners, SQLite (p99)", FanOut(1000), "",
         Under(100, "p99_ms")),
    case("notify-redis", "Notify 1,000 listeners, Redis (p99)", FanOut(1000), "",
         Under(100, "p99_ms"), redis=True),
]

WIDE = [
    case("session", "A small call in a 2025 session", Wrk(work.add(era=SESSION)), "sdk fast",
         NO_SLOWER),
    case("stdio", "Round trips on stdio", Stdio(work.add()), "sdk fast",
         Better(3, metric="per_second"), host="stdio"),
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
    *on_each_host("guard", "A guarded call", GUARDED_CALL, GUARDED | {"flask": "bare"},
                  skip="django-wsgi", tools=200, guarded=True),
    *on_each_host("filter", "200 tools, half of them hidden", FILTERED_LIST, GUARDED,
                  skip="django-wsgi", tools=200, guarded=True),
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
PUBLISHED = {
    "goals": Group(GOALS, 15, 0.3),
    "payloads": Group(PAYLOADS, 7, 0.25),
    "tokens": Group(TOKENS, 7, 0.5),
    "other-urls": Group(OTHER_URLS, 7, 0.15),
    "streams": Group(STREAMS, 7, 0.4),
}
GROUPS = PUBLISHED | {"wide": Group(WIDE, 7, 0.3), "soak": Group(SOAK, 1, 10)}
