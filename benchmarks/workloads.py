"""What is measured, and the targets."""

import attrs

OURS, FLOOR, LANGGRAPH, PYDANTIC, BURR = "actorgraph", "floor", "LangGraph", "pydantic-graph", "Burr"
DBOS = "DBOS"
PACKAGES = {
    OURS: ("actorgraph", "trio"),
    LANGGRAPH: ("langgraph", "langgraph-checkpoint-sqlite", "langgraph-checkpoint-postgres"),
    PYDANTIC: ("pydantic-graph",),
    BURR: ("apache-burr",),
    DBOS: ("dbos",),
}


@attrs.frozen
class Entry:
    """One library on one task at one size."""

    library: str
    task: str
    size: int


@attrs.frozen
class Row:
    """One figure of an entry. The bounds are on its ratio to the same figure of `base`, or with no base on itself."""

    entry: Entry
    base: Entry | None = None
    figure: str = "time"
    at_least: float | None = None
    at_most: float | None = None


@attrs.frozen
class Workload:
    """Its entries are sampled in turn. `unit` is what their size counts; `fresh` gives each sample a new process."""

    name: str
    title: str
    rows: tuple[Row, ...]
    unit: str = ""
    fresh: bool = False

    @property
    def entries(self) -> list[Entry]:
        return list(dict.fromkeys(row.entry for row in self.rows))


def versus(task: str, size: int, rivals: dict[str, float | None], figure: str = "time") -> tuple[Row, ...]:
    """Our row, then one for each `library` or `library/variant`, with the least ratio of its figure to ours."""
    ours = Entry(OURS, task, size)
    rows = [Row(ours, figure=figure)]
    for rival, least in rivals.items():
        library, slash, variant = rival.partition("/")
        rows.append(Row(Entry(library, task + slash + variant, size), ours, figure, at_least=least))
    return tuple(rows)


def capped(most: float, rows: tuple[Row, ...]) -> tuple[Row, ...]:
    """The same rows, with a bound on our own figure."""
    return (attrs.evolve(rows[0], at_most=most), *rows[1:])


def scaling(task: str, small: int, large: int, most: float, figure: str = "time") -> tuple[Row, ...]:
    base = Entry(OURS, task, small)
    return Row(base, figure=figure), Row(Entry(OURS, task, large), base, figure, at_most=most)


_DELTA = f"{LANGGRAPH}/DeltaChannel"
# LangGraph is fastest with sync nodes that route by `Command`. This is the graph as ours is written.
_ALIKE = f"{LANGGRAPH}/async router"
_MESSAGES: dict[str, float | None] = {LANGGRAPH: 10, _ALIKE: None, PYDANTIC: 3}
_FANOUT: dict[str, float | None] = {LANGGRAPH: 10, PYDANTIC: None, BURR: 4}
_TRIO = Entry(FLOOR, "import", 1)

_LOOP = versus("loop", 2000, {LANGGRAPH: 10, _ALIKE: None, PYDANTIC: None, BURR: 1.2, FLOOR: None})
# LangGraph's `invoke` calls a `def` node in place. Its `ainvoke` hands it to an OS thread, as we do.
_DEF_LOOP = versus("def-loop", 2000, {LANGGRAPH: 2.5, f"{LANGGRAPH}/ainvoke": None, FLOOR: None})
_ASYNCIO_LOOP = versus("asyncio-loop", 2000, {LANGGRAPH: 2.5, _ALIKE: None})
# In the first, the node lets its event loop run between tokens, as a model's client does. In the second it never waits.
_TOKENS = versus("tokens", 5000, {LANGGRAPH: 1.5})
_TOKEN_BURST = versus("token-burst", 5000, {LANGGRAPH: 1.5})
_LANGCHAIN = versus("langchain", 300, {LANGGRAPH: 4})
_CONCURRENT = versus("concurrent", 1000, {LANGGRAPH: 6, PYDANTIC: None, BURR: 1.2})
_MEMORY = (
    *versus("concurrent", 1000, {LANGGRAPH: 1, PYDANTIC: None, BURR: 1}, "peak"),
    *versus("concurrent", 1000, dict.fromkeys([LANGGRAPH, PYDANTIC, BURR]), "growth"),
)
_DURABLE = (
    *versus("durable", 2000, {LANGGRAPH: 4, _DELTA: 2.5, FLOOR: None}),
    *capped(1000, versus("durable", 2000, dict.fromkeys([LANGGRAPH, _DELTA]), "stored")),
)
_THREADS = (
    *versus("threads", 2000, dict.fromkeys([LANGGRAPH, _DELTA])),
    *capped(0.5, versus("threads", 2000, dict.fromkeys([LANGGRAPH, _DELTA]), "transactions")),
)
_POSTGRES = (
    *versus("postgres", 1000, {LANGGRAPH: 10, _DELTA: None, DBOS: 6}),
    *versus("postgres", 1000, dict.fromkeys([LANGGRAPH, DBOS]), "transactions"),
)
_UNEVEN = capped(
    0.22 * 1.03, versus("uneven", 1, dict.fromkeys([LANGGRAPH, f"{LANGGRAPH}/subgraphs", PYDANTIC, FLOOR]))
)
_IMPORT = (
    Row(Entry(OURS, "import", 1), _TRIO, at_most=2),
    *(Row(Entry(library, "import", 1), _TRIO) for library in (LANGGRAPH, PYDANTIC, BURR)),
    Row(_TRIO),
)

WORKLOADS = (
    Workload("loop", "Loop, 2,000 steps", _LOOP, "step"),
    Workload("stream", "The loop with a stream consumer", versus("stream", 2000, {LANGGRAPH: 8, BURR: 1.1}), "step"),
    Workload("def-loop", "A loop of `def` nodes", _DEF_LOOP, "step"),
    Workload("asyncio-loop", "A loop of asyncio nodes, from asyncio", _ASYNCIO_LOOP, "step"),
    Workload("asyncio-tokens", "5,000 tokens under asyncio, one at a time", _TOKENS, "token"),
    Workload("asyncio-burst", "5,000 tokens under asyncio, all at once", _TOKEN_BURST, "token"),
    Workload("messages-1500", "Appending 1,500 messages", versus("messages", 1500, _MESSAGES | {BURR: None}), "step"),
    Workload("messages-5000", "Appending 5,000 messages", versus("messages", 5000, _MESSAGES), "step"),
    Workload("langchain", "Adding 300 LangChain messages with `add_messages`", _LANGCHAIN, "step"),
    Workload("fanout-2000", "Fan-out, 2,000 branches", versus("fanout", 2000, _FANOUT), "branch"),
    Workload("fanout-10000", "Fan-out, 10,000 branches", versus("fanout", 10_000, _FANOUT), "branch"),
    Workload("concurrent", "1,000 concurrent five-node runs", _CONCURRENT, "run"),
    Workload("memory", "Memory for those 1,000 runs", _MEMORY, fresh=True),
    Workload("durable", "Durable SQLite loop, 2,000 steps", _DURABLE, "step"),
    Workload("threads", "100 durable threads of 20 steps", _THREADS, "step"),
    Workload("postgres", "50 threads of 20 steps on PostgreSQL", _POSTGRES, "step"),
    Workload("chat", "150 runs of a chat on one SQLite thread", versus("chat", 150, {LANGGRAPH: 5}), "run"),
    Workload("chat-end", "The last ten runs of a chat, by its length", scaling("chat-end", 20, 2000, 2)),
    Workload("uneven", "Uneven branches, 220 ms path", _UNEVEN),
    Workload("import", "Import", _IMPORT),
    Workload("scale-loop", "Ten times the steps", scaling("loop", 5000, 50_000, 16), "step"),
    Workload("scale-messages", "Ten times the messages", scaling("messages", 5000, 50_000, 16), "step"),
    Workload("scale-fanout", "Ten times the branches", scaling("fanout", 5000, 50_000, 16), "branch"),
    Workload("scale-changes", "Keeping every change", scaling("changes", 5000, 50_000, 16, "growth"), fresh=True),
    Workload("scale-chat", "Ten times the runs of a chat", scaling("chat", 200, 2000, 16), "run"),
    Workload("scale-load", "Loading a thread, by its commits", scaling("load", 1000, 100_000, 3)),
)
