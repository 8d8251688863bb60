import dataclasses
import datetime
import enum
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

import pydantic
import pytest
from hypothesis import given

import actorgraph as ag
from actorgraph._codec.classes import Classes
from actorgraph._codec.codec import Decoder, Encoder
from actorgraph._journal.blueprint import signature
from actorgraph._journal.migrations import (
    add_field,
    drop_field,
    rename_field,
    touched,
    transform_field,
    upgrade,
)
from actorgraph._state.compile import schema_for
from actorgraph._values.vector import PVector
from tests.codec.specimens import Cat, Colour, Dog, Model, Pair, Zoo, anatomy, seeded, values, wire


def state(*steps, version=None, **fields):
    """A state class whose fields are each a type or (type, default), with `steps` leading to version 2."""
    pairs = {name: field if isinstance(field, tuple) else (field,) for name, field in fields.items()}
    body = {name: pair[1] for name, pair in pairs.items() if pair[1:]}
    cls = type("State", (), {"__annotations__": {name: pair[0] for name, pair in pairs.items()}, **body})
    return ag.state(version=version or 1 + bool(steps), migrations={1: list(steps)} if steps else None)(cls)


def load(old, given, new):
    old, new = schema_for(old), schema_for(new)
    data = wire(Encoder(Classes([old])).encode_state(old.initial(given), old))
    return upgrade(Decoder(Classes(()), "named").decode_state(data, None), old.version, new, Classes([new]))


def test_steps_run_in_order_version_by_version():
    second = [transform_field("b", lambda items: [*items, "2024-01-02"]), drop_field("z")]

    @ag.state(version=3, migrations={1: [add_field("x", default=5), rename_field("a", "b")], 2: second})
    class New:
        x: int
        b: Sequence[datetime.date] = ag.field(reducer=ag.append)
        gained: str = "default"

    new = load(state(a=list[str], z=int), {"a": ["2024-01-01"], "z": 0}, New)
    assert new == New(x=5, b=[datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)]) and type(new.b) is PVector
    assert touched(schema_for(New), 1) == {"a", "b", "z"}
    assert touched(schema_for(New), 2) == {"b", "z"}
    assert touched(schema_for(New), 3) == set()


def test_add_field_keeps_a_stored_value():
    assert load(state(x=int), {"x": 1}, state(add_field("x", default=0), x=int)).x == 1


def test_dotted_names_reach_into_channels():
    old = state(sub=(state(a=int, b=int), ag.channel()), top=int)
    steps = rename_field("sub.a", "a"), rename_field("top", "fresh.top"), transform_field("sub.b", str)
    new = state(*steps, a=int, sub=(state(b=str), ag.channel()), fresh=(state(top=int), ag.channel()))
    loaded = load(old, {"sub": {"a": 1, "b": 2}, "top": 3}, new)
    assert ag.thaw(loaded) == {"a": 1, "sub": {"b": "2"}, "fresh": {"top": 3}}
    assert touched(schema_for(new), 1) == {"a", "sub", "top", "fresh"}


def test_a_channel_runs_its_own_migrations():
    old = state(sub=(state(n=int), ag.channel()))
    new = state(sub=(state(transform_field("n", lambda n: n * 100), n=int), ag.channel()))
    assert signature(schema_for(old)) != signature(schema_for(new))
    assert load(old, {"sub": {"n": 1}}, new).sub.n == 100


@seeded
@given(values)
def test_untouched_values_keep_value_and_type(value):
    old = state(zoo=(Zoo | None, None), a=Any, b=Any)
    new = load(old, {"a": value, "b": value}, state(rename_field("b", "c"), zoo=(Zoo | None, None), a=Any, c=Any))
    assert anatomy(new.a) == anatomy(new.c) == anatomy(value)


def test_a_transform_gets_plain_mutable_data_and_what_it_passes_on_keeps_its_class():
    seen = []

    def change(items):
        seen.append(repr(items))
        items[1]["name"] = "Rex"
        items.pop()
        return items

    fields = {"known": (Colour | Pair | None, None), "pets": list[Cat | Dog]}
    given = {"pets": [Cat(Colour.RED), Dog(1), Cat(Pair([1]))]}
    new = load(state(**fields), given, state(transform_field("pets", change), **fields))
    assert seen == ["[{'name': '#f00'}, {'name': 1}, {'name': ([1], None)}]"]
    assert new.pets == [Cat(Colour.RED), Dog("Rex")]


def test_a_transform_can_change_the_class():
    class Blob(pydantic.BaseModel):
        name: bytes

    old, same = state(pet=Cat), transform_field("pet", lambda pet: pet)
    assert load(old, {"pet": Cat(b"ab")}, state(same, pet=Blob)).pet == Blob(name=b"ab")
    assert load(old, {"pet": Cat(1)}, state(same, pet=dict[str, int])).pet == {"name": 1}


def note(*fields):
    return dataclasses.make_dataclass("Note", fields)


def test_a_class_that_lost_a_field_is_migrated_or_refused():
    before, after = note(("a", int), ("b", int)), note(("a", int))
    old, given = state(notes=list[before], one=before), {"notes": [before(1, 2)], "one": before(3, 4)}
    with pytest.raises(ag.MigrationError, match=r"At notes\[0\]: .*'b', which the class no longer has"):
        load(old, given, state(notes=list[after], one=after))
    steps = transform_field("notes", lambda notes: [{"a": each["a"]} for each in notes]), drop_field("one.b")
    new = load(old, given, state(*steps, notes=list[after], one=after))
    assert (new.notes, new.one) == ([after(1)], after(3))


def test_a_field_of_a_class_that_changed_its_type_is_refused():
    before, after = note(("a", int)), note(("a", str))
    with pytest.raises(ag.MigrationError, match=r"one\.a cannot take 1"):
        load(state(one=before), {"one": before(1)}, state(one=after))


@pytest.mark.parametrize("hint", [Any, Dog, dict[str, Any]])
def test_an_unknown_class_never_becomes_something_else(hint):
    with pytest.raises(ag.MigrationError, match="'Cat' is not known"):
        load(state(pet=Cat), {"pet": Cat(1)}, state(pet=hint))


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (state(a=int, b=int, version=2), "no migration from version 1 to 2"),
        (state(a=int), "'b', which the class no longer has"),
        (state(a=int, b=int, c=int), "'c', which has no default"),
        (state(a=int, b=str), "b cannot take 2.*transform_field"),
        (state(rename_field("a", "b"), b=int), r"rename_field\('a', 'b'\).*would be lost"),
        (state(transform_field("a", lambda a: a / 0), a=int, b=int), r"transform_field\('a'\).*ZeroDivisionError"),
        (state(transform_field("typo", str), a=int, b=int), "'typo' is not stored"),
        (state(drop_field("a.x"), a=int, b=int), "'a' has no fields"),
        (state(transform_field("a", lambda a: 9), a=(int, ag.field(validator=ag.in_range(0, 5))), b=int), "in_range"),
    ],
)
def test_what_does_not_fit_is_a_migration_error(new, message):
    with pytest.raises(ag.MigrationError, match=message):
        load(state(a=int, b=int), {"a": 1, "b": 2}, new)


def test_a_newer_version_is_refused():
    with pytest.raises(ag.MigrationError, match="newer"):
        load(state(a=int, version=2), {"a": 1}, state(a=int))


def test_the_three_forms_of_state_load_as_each_other():
    class Typed(TypedDict):
        a: list[int]

    forms = [None, Typed, state(a=list[int])]
    for old in forms:
        for new in forms:
            assert anatomy(load(old, {"a": [1]}, new)) == anatomy(schema_for(new).initial({"a": [1]}))


@pytest.mark.parametrize(
    "declare",
    [
        lambda: ag.state(version=2, migrations=[drop_field("a")]),
        lambda: ag.state(version=2, migrations={2: []}),
        lambda: ag.state(migrations={1: []}),
        lambda: ag.state(version=2, migrations={"1": []}),
        lambda: ag.state(version=2, migrations={1: drop_field("a")}),
        lambda: ag.state(version=2, migrations={1: [len]}),
        lambda: drop_field("a..b"),
        lambda: rename_field("a", None),
        lambda: transform_field("a", lambda: 1),
    ],
)
def test_malformed_declarations_are_refused(declare):
    with pytest.raises(ag.GraphError):
        declare()


def sign(**fields):
    return signature(schema_for(state(**fields)))


def test_the_signature_follows_the_shape():
    signatures = [
        sign(a=int),
        sign(a=int, version=2),
        sign(b=int),
        sign(a=list[int]),
        sign(a=Sequence[int]),
        sign(a=(Sequence[int], ag.field(reducer=ag.append))),
        sign(a=note(("x", int))),
        sign(a=note(("x", str))),
        sign(a=note(("y", int))),
        sign(a=enum.Enum("E", "A")),
        sign(a=enum.Enum("E", "B")),
        sign(a=Literal[1]),
        sign(a=Literal["1"]),
        signature(schema_for(None)),
    ]
    assert len(set(signatures)) == len(signatures)


def test_the_signature_ignores_spelling_and_defaults():
    assert sign(a=(typing.Optional[typing.List[int]], None), b=str) == sign(b=(str, "x"), a=None | list[int])  # noqa: UP006, UP045


def test_the_signature_is_the_same_on_every_python():
    @ag.state
    class Tree:
        kids: "Mapping[str, tuple[Tree, ...]]"
        rest: Cat | Dog | Model | Pair | Literal["a", Colour.RED] | datetime.date | None

    assert signature(schema_for(Tree)) == "cd83010cf4f0e8c3"
