"""Running a graph in many orders, and comparing how the runs end."""

import inspect
import os
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import attrs
import trio

import actorgraph as ag
from actorgraph._actors.exception_groups import ungrouped
from actorgraph._actors.execution import Execution
from actorgraph._actors.handles import execution_of
from actorgraph._actors.program import Program, Subgraph
from actorgraph._actors.runner import REPLAY, RunOptions, checked_settings, driving, prepare_in_memory, program_of
from actorgraph._bridge.entry import bridged
from actorgraph._errors import BadType, BadValue
from actorgraph._types.containers import LISTS
from actorgraph._values.records import fields_of, is_record
from actorgraph.testing._schedule import Schedule

_SHOWN = 4
_MOST_PAUSES = 100
_ADVICE = {
    None: 'With ag.Graph(..., isolation="branch"), parallel branches read and write the same in every order.',
    "branch": "The branches are isolated, so look for a live field, an Actor, a race, a timeout, a subgraph with "
    'isolation="shared", or a node that is not repeatable.',
}


@attrs.frozen
class Variant:
    """One of the results of a field, and the seeds that give it. `ag.DELETE` stands for a key that is absent."""

    value: Any
    seeds: tuple[int, ...]


@attrs.frozen
class _Outcome:
    """How one run ended, and the questions that it asked on the way, answered or not."""

    result: ag.Result[Any]
    questions: list[ag.Question]


@attrs.frozen(repr=False)
class Exploration:
    """How the runs of `explore` ended. It is true if `ok`, and prints as a report.

    `fields` has each field whose result depends on the order, with its variants. `"result.value"` and
    `"result.status"` (done, paused or failed) count as fields, and so does `"questions.NODE.NAME"`, the list of the
    payloads asked under that name. `results` and `failures` are by seed.
    """

    fields: Mapping[str, tuple[Variant, ...]]
    results: Mapping[int, ag.Result[Any]]
    failures: Mapping[int, ag.RunError]
    _isolation: str | None = attrs.field(default=None, kw_only=True)

    @property
    def ok(self) -> bool:
        """No run failed, and all ended alike."""
        return not (self.fields or self.failures)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        count = len(self.results) + len(self.failures)
        if self.ok:
            yield f"No result depends on the order, in {count} seeded runs."
        for name, found in self.fields.items():
            yield f"{name!r} depends on the order, with {len(found)} results in {count} seeded runs:"
            for variant in found[:_SHOWN]:
                yield f"  {_brief(variant.value)} with {_listed(variant.seeds)}"
            if len(found) > _SHOWN:
                yield f"  and {len(found) - _SHOWN} more"
        if self.failures:
            seed, error = next(iter(self.failures.items()))
            yield f"{len(self.failures)} of {count} runs failed. With seed {seed}: {error!r}"
        if names := sorted({question.name for result in self.results.values() for question in result.interrupts}):
            yield f"Nothing was tried past the open questions {reprlib.repr(names)}. Name them in answers= to go on."
        elif any(result.status == "paused" for result in self.results.values()):
            yield "Nothing was tried past a ctx.receive with no timeout, since explore sends no signals."
        if self.fields and self._isolation in _ADVICE:
            yield _ADVICE[self._isolation]
        if not self.ok:
            yield "Replay one with explore(app, input, seeds=[seed])."


@bridged
async def explore(
    app: ag.App[Any],
    input: Any = None,
    *,
    seeds: int | Iterable[int] = 32,
    answers: Mapping[str, Any] | None = None,
    **options: Any,
) -> Exploration:
    """Run `app` once for each seed, and report what depends on the order in which turns read and commit.

    `seeds` is a count, or the seeds themselves. `answers` maps a question's name to its answer, or to a function from
    the `Question` to its answer; each time the run pauses, every open question with such a name is answered. `options`
    are those of `app.run`.

    A run's failure is reported and not raised. This adds no sleep, but it runs one turn at a time, so the nodes' own
    sleeps add up. A turn that waits for another task is passed over; one that polls for another turn never ends.
    """
    if not isinstance(app, ag.App):
        raise BadType(f"explore takes a compiled graph, not {app!r}. Give what compile() returns.")
    answers = _checked_answers({} if answers is None else answers)
    outcomes, failures = {}, {}
    # The ids of messages follow from the run's, and must not pass for a difference.
    run_id = os.urandom(16).hex() if _has_messages(program_of(app)) else None
    for seed in _checked_seeds(seeds):
        try:
            outcomes[seed] = await _run(app, input, seed, answers, options, run_id)
        except ag.RunError as error:
            failures[seed] = error
    results = {seed: outcome.result for seed, outcome in outcomes.items()}
    isolation = program_of(app).plan.isolation
    return Exploration(_dependent_fields(outcomes, failures), results, failures, isolation=isolation)


def _has_messages(program: Program) -> bool:
    inner = (node.body.program for node in program.nodes.values() if isinstance(node.body, Subgraph))
    return program.schema.has_messages or any(map(_has_messages, inner))


def _checked_answers(answers: Any) -> Mapping[str, Any]:
    if not isinstance(answers, Mapping) or any(
        not isinstance(name, str) or inspect.iscoroutinefunction(answer) for name, answer in answers.items()
    ):
        raise BadType(
            "answers maps each question's name to its answer, or to a plain (not async) function of the question. "
            f"It cannot be {reprlib.repr(answers)}."
        )
    return answers


def _checked_seeds(seeds: Any) -> list[int]:
    listed = list(range(seeds) if type(seeds) is int else seeds if isinstance(seeds, Iterable) else ())
    if not listed or any(type(seed) is not int for seed in listed):
        raise BadValue(f"seeds must be a count of at least 1, or some whole numbers, not {reprlib.repr(seeds)}.")
    return list(dict.fromkeys(listed))


async def _run(
    app: ag.App[Any], input: Any, seed: int, answers: Mapping[str, Any], options: Mapping[str, Any], run_id: str | None
) -> _Outcome:
    schedule = Schedule(seed)
    settings = attrs.evolve(
        checked_settings(options, RunOptions.__optional_keys__, replay=REPLAY, open=True), id=run_id
    )
    with ungrouped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(schedule.open_gates, trio.lowlevel.current_task(), name="actorgraph explore")
            execution = prepare_in_memory(program_of(app.using(schedule)), input, settings)
            async with driving(execution, Execution.leave):
                outcome = await _answer_to_the_end(ag.Run(execution), answers)
            nursery.cancel_scope.cancel()
    return outcome


async def _answer_to_the_end(run: ag.Run[Any], answers: Mapping[str, Any]) -> _Outcome:
    asked: dict[str, ag.Question] = {}
    pauses = 0
    while True:
        result = await run.wait()
        asked.update((question.id, question) for question in result.interrupts)
        answerable = [question for question in result.interrupts if question.name in answers]
        if not answerable:
            # At a pause, the published state may have isolated branches' updates in an order that no turn will read.
            return _Outcome(attrs.evolve(result, state=execution_of(run).ordered_state()), list(asked.values()))
        if pauses == _MOST_PAUSES:
            raise BadValue(
                f"The question {answerable[0].name!r} is still asked after {pauses} pauses, the most that explore "
                "answers in one run. Give an answer that lets the run end, and keep the payload the same when the "
                "turn starts again."
            )
        pauses += 1
        for question in answerable:
            answer = answers[question.name]
            await run.answer(question.id, answer(question) if callable(answer) else answer)


def _dependent_fields(
    outcomes: Mapping[int, _Outcome], failures: Mapping[int, ag.RunError]
) -> dict[str, tuple[Variant, ...]]:
    results = {seed: outcome.result for seed, outcome in outcomes.items()}
    columns = _columns({seed: _values(result.state) for seed, result in results.items()}, ag.DELETE)
    columns["result.value"] = {seed: result.value for seed, result in results.items()}
    columns["result.status"] = {seed: r.status for seed, r in results.items()} | dict.fromkeys(failures, "failed")
    columns |= _columns({seed: _payloads(outcome.questions) for seed, outcome in outcomes.items()}, [])
    return {name: found for name, column in columns.items() if len(found := _variants(column)) > 1}


def _columns(rows: Mapping[int, Mapping[str, Any]], absent: Any) -> dict[str, dict[int, Any]]:
    """Turn each seed's values by name into each name's values by seed."""
    names = dict.fromkeys(name for row in rows.values() for name in row)
    return {name: {seed: row.get(name, absent) for seed, row in rows.items()} for name in names}


def _payloads(questions: Iterable[ag.Question]) -> dict[str, list[Any]]:
    """What each node asked under each name. A pause lists its questions in graph order, whatever the timing."""
    payloads: dict[str, list[Any]] = {}
    for question in questions:
        name = ".".join(("questions", *question.path, question.node, question.name))
        payloads.setdefault(name, []).append(question.payload)
    return payloads


def _values(state: Any) -> Mapping[str, Any]:
    return state if isinstance(state, Mapping) else fields_of(state)


def _brief(value: Any) -> str:
    text = "absent" if value is ag.DELETE else repr(ag.thaw(value))
    return text if len(text) <= 100 else f"{text[:48]} ... {text[-47:]}"


def _listed(seeds: tuple[int, ...]) -> str:
    more = f" and {len(seeds) - _SHOWN} more" if len(seeds) > _SHOWN else ""
    return f"seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds[:_SHOWN]))}{more}"


def _variants(by_seed: Mapping[int, Any]) -> tuple[Variant, ...]:
    """The different values, each with its seeds."""
    groups: list[tuple[Any, list[int]]] = []
    for seed, value in by_seed.items():
        seeds = next((seeds for known, seeds in groups if _alike(known, value)), None)
        if seeds is None:
            groups.append((value, [seed]))
        else:
            seeds.append(seed)
    return tuple(Variant(value, tuple(seeds)) for value, seeds in groups)


def _alike(left: Any, right: Any) -> bool:
    # Unlike ==, a diff takes NaN for itself and does not take True for 1. Both ignore the order of keys.
    return all(map(_is_random_id, ag.diff(left, right))) and _same_key_order(left, right)


def _is_random_id(difference: Any) -> bool:
    """LangChain gives each message that it constructs a random id, which its own `==` passes over too."""
    ids = (difference.old, difference.new)
    return difference.path[-1:] == ("id",) and all(isinstance(id, str) and id.startswith("lc_") for id in ids)


def _same_key_order(left: Any, right: Any) -> bool:
    """Whether the maps inside two equal values, at any depth, have their keys in the same order."""
    pairs = [(left, right)]
    seen: dict[tuple[int, int], object] = {}  # it holds each pair, so that the ids are not reused
    while pairs:
        a, b = pair = pairs.pop()
        if a is b or seen.setdefault((id(a), id(b)), pair) is not pair:
            continue
        if isinstance(a, Mapping):
            if list(a) != list(b):
                return False
            pairs += zip(a.values(), b.values(), strict=True)
        elif isinstance(a, (*LISTS, tuple)):
            pairs += zip(a, b, strict=True)
        elif is_record(a):
            others = fields_of(b)
            pairs += ((value, others[name]) for name, value in fields_of(a).items())
    return True
