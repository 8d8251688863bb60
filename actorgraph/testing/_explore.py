"""Running a graph in many orders, and comparing how the runs end."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import attrs
import trio

import actorgraph as ag
from actorgraph._errors import BadType, BadValue
from actorgraph.testing._schedule import Schedule

_SHOWN = 4


@attrs.frozen
class Variant:
    """One of the results of a field, and the seeds that give it. `ag.DELETE` stands for a key that is absent."""

    value: Any
    seeds: tuple[int, ...]


@attrs.frozen(repr=False)
class Exploration:
    """How the runs of `explore` ended. It is true if `ok`, and prints as a report.

    `fields` has each field whose result depends on the order, with its variants. `"result.value"` and
    `"result.status"` (done, paused or failed) count as fields. `results` and `failures` are by seed.
    """

    fields: Mapping[str, tuple[Variant, ...]]
    results: Mapping[int, ag.Result[Any]]
    failures: Mapping[int, ag.RunError]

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
            return
        for name, variants in self.fields.items():
            yield f"{name!r} depends on the order, with {len(variants)} results in {count} seeded runs:"
            for variant in variants[:_SHOWN]:
                yield f"  {_brief(variant.value)} with {_listed(variant.seeds)}"
            if len(variants) > _SHOWN:
                yield f"  and {len(variants) - _SHOWN} more"
        if self.failures:
            seed, error = next(iter(self.failures.items()))
            yield f"{len(self.failures)} of {count} runs failed. With seed {seed}: {error!r}"
        yield "Replay one with explore(app, input, seeds=[seed])."


async def explore(
    app: ag.App[Any], input: Any = None, *, seeds: int | Iterable[int] = 32, **options: Any
) -> Exploration:
    """Run `app` once for each seed, and report what depends on the order in which turns read and commit.

    `seeds` is a count, or the seeds themselves. `options` are those of `app.run`. A run's failure is reported and
    not raised. This adds no sleep, but it runs one turn at a time, so the nodes' own sleeps add up. A turn that waits
    for another task is passed over; one that polls for another turn never ends.
    """
    if not isinstance(app, ag.App):
        raise BadType(f"explore takes a compiled graph, not {app!r}. Give what compile() returns.")
    results, failures = {}, {}
    for seed in _checked(seeds):
        try:
            results[seed] = await _run(app, input, seed, options)
        except ag.RunError as error:
            failures[seed] = error
    return Exploration(_dependent_fields(results, failures), results, failures)


def _checked(seeds: Any) -> list[int]:
    listed = list(range(seeds) if type(seeds) is int else seeds if isinstance(seeds, Iterable) else ())
    if not listed or any(type(seed) is not int for seed in listed):
        raise BadValue(f"seeds must be a count of at least 1, or some whole numbers, not {reprlib.repr(seeds)}.")
    return list(dict.fromkeys(listed))


async def _run(app: ag.App[Any], input: Any, seed: int, options: Mapping[str, Any]) -> ag.Result[Any]:
    schedule = Schedule(seed)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(schedule.conduct, trio.lowlevel.current_task(), name="actorgraph explore")
        try:
            return await app.using(schedule).run(input, **options)
        except Exception as error:
            # Raised in here, it would come out in a group.
            failure = error
        finally:
            nursery.cancel_scope.cancel()
    raise failure


def _dependent_fields(
    results: Mapping[int, ag.Result[Any]], failures: Mapping[int, ag.RunError]
) -> dict[str, tuple[Variant, ...]]:
    states = {seed: _values(result.state) for seed, result in results.items()}
    names = dict.fromkeys(name for state in states.values() for name in state)
    columns = {name: {seed: state.get(name, ag.DELETE) for seed, state in states.items()} for name in names}
    columns["result.value"] = {seed: result.value for seed, result in results.items()}
    columns["result.status"] = {seed: r.status for seed, r in results.items()} | dict.fromkeys(failures, "failed")
    return {name: variants for name, column in columns.items() if len(variants := _variants(column)) > 1}


def _values(state: Any) -> Mapping[str, Any]:
    return state if isinstance(state, Mapping) else attrs.asdict(state, recurse=False)


def _variants(column: Mapping[int, Any]) -> tuple[Variant, ...]:
    groups: list[tuple[Any, list[int]]] = []
    for seed, value in column.items():
        # Unlike ==, a diff takes NaN for itself and does not take True for 1.
        seeds = next((seeds for known, seeds in groups if not ag.diff(known, value)), None)
        if seeds is None:
            groups.append((value, [seed]))
        else:
            seeds.append(seed)
    return tuple(Variant(value, tuple(seeds)) for value, seeds in groups)


def _brief(value: Any) -> str:
    text = "absent" if value is ag.DELETE else repr(ag.thaw(value))
    return text if len(text) <= 100 else f"{text[:48]} ... {text[-47:]}"


def _listed(seeds: tuple[int, ...]) -> str:
    more = f" and {len(seeds) - _SHOWN} more" if len(seeds) > _SHOWN else ""
    return f"seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds[:_SHOWN]))}{more}"
