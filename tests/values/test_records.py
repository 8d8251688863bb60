import copy
import dataclasses
import functools
import json
import pickle
import warnings

import attrs
import httpx2
import pydantic
import pytest

from actorgraph._errors import ValidationError
from actorgraph._values.freeze import freeze, thaw
from actorgraph._values.paths import get_in
from actorgraph._values.records import with_fields
from actorgraph._values.vector import PVector


@dataclasses.dataclass
class Data:
    name: str
    tags: list[str]


@dataclasses.dataclass(frozen=True, slots=True)
class SlottedData:
    name: str
    tags: list[str]


@attrs.define
class Attrs:
    name: str
    tags: list[str]


class Model(pydantic.BaseModel):
    name: str
    tags: list[str]


class Open(pydantic.BaseModel, extra="allow"):
    note: str = ""
    _seen: list[int] = pydantic.PrivateAttr(default_factory=list)


EVOLVE = {
    Data: dataclasses.replace,
    SlottedData: dataclasses.replace,
    Attrs: attrs.evolve,
    Model: lambda model, **changes: model.model_copy(update=changes),
}
each_kind = pytest.mark.parametrize("cls", EVOLVE)


@each_kind
def test_a_copy_looks_like_the_original_and_cannot_change(cls):
    original = cls(name="a", tags=["x"])
    frozen = freeze(original)
    assert isinstance(frozen, cls) and repr(frozen) == repr(original)
    assert frozen == original and original == frozen and frozen == freeze(original)
    assert frozen != cls(name="b", tags=["x"])
    original.tags.append("y")
    assert get_in(frozen, "tags") == ["x"] and freeze(frozen) is frozen
    for change in (lambda: setattr(frozen, "name", "b"), lambda: delattr(frozen, "name"), frozen.tags.clear):
        with pytest.raises((AttributeError, TypeError), match="return an update"):
            change()


@each_kind
def test_a_copy_with_changes_is_frozen_afresh(cls):
    frozen, tags = freeze(cls(name="a", tags=[])), ["x"]
    changed = freeze([EVOLVE[cls](frozen, tags=tags), type(frozen)(name="a", tags=tags)])
    tags.append("y")
    assert changed == [cls(name="a", tags=["x"])] * 2 and frozen.tags == []


@each_kind
def test_thaw_deepcopy_and_pickle(cls):
    frozen = freeze(cls(name="a", tags=["x"]))
    for plain in (thaw(frozen), copy.deepcopy(frozen)):
        assert type(plain) is cls and plain == frozen
        plain.tags.append("y")
    assert freeze(pickle.loads(pickle.dumps(frozen))) == frozen == cls(name="a", tags=["x"])


@each_kind
def test_with_fields_gives_a_read_only_copy(cls):
    frozen = freeze(cls(name="a", tags=["x"]))
    changed = with_fields(frozen, {"name": "b"})
    assert changed == cls(name="b", tags=["x"]) and changed.tags is frozen.tags
    with pytest.raises(AttributeError, match="return an update"):
        changed.name = "c"
    with pytest.raises(AttributeError, match="no field 'nmae'"):
        with_fields(frozen, {"nmae": 1})


def test_libraries_dump_a_copy_as_they_would_the_original():
    class Outer(pydantic.BaseModel):
        inner: Open | Model

    plain = {"name": "a", "tags": ["x"]}
    assert dataclasses.asdict(freeze(Data(**plain))) == attrs.asdict(freeze(Attrs(**plain))) == plain
    with warnings.catch_warnings(action="error"):
        assert freeze(Outer(inner=Model(**plain))).model_dump() == {"inner": plain}
        assert json.loads(Outer(inner=freeze(Model(**plain))).model_dump_json()) == {"inner": plain}


def test_pydantic_extras_and_private_attributes_are_frozen_too():
    original = Open(more=[1])
    frozen = freeze(original)
    for change in (frozen.more.clear, frozen._seen.clear, frozen.model_extra.clear, frozen.model_fields_set.clear):
        with pytest.raises(TypeError, match="return an update"):
            change()
    assert frozen == original
    assert frozen.model_copy(update={"other": 2}).model_dump(exclude_unset=True) == {"more": [1], "other": 2}
    assert frozen.model_copy(update={"other": 2}, deep=True).other == 2
    with pytest.raises(ValidationError) as caught:
        freeze(Open(client=object()))
    assert caught.value.path == ("client",)


def test_root_models_and_urls_freeze():
    root = pydantic.RootModel[list[pydantic.HttpUrl]](["https://example.com/"])
    assert freeze(root) == root and freeze(root).model_dump_json() == '["https://example.com/"]'


def test_cached_values_do_not_outlive_their_fields():
    class Doubling:
        @functools.cached_property
        def double(self):
            return self.n * 2

    @attrs.frozen(cache_hash=True)
    class Slotted:
        n: int

        @functools.cached_property
        def double(self):
            return self.n * 2

    for cls in (Slotted, dataclasses.make_dataclass("Plain", ["n"], bases=(Doubling,), frozen=True)):
        frozen = freeze(cls(1))
        assert (frozen.double, hash(frozen)) == (2, hash(cls(1)))
        changed = with_fields(frozen, {"n": 2})
        assert (changed.double, hash(changed)) == (4, hash(cls(2)))


def test_freezing_runs_no_subclass_hook():
    registry = []

    class Plugin:
        def __init_subclass__(cls):
            registry.append(cls)

    cls = dataclasses.make_dataclass("Mine", ["n"], bases=(Plugin,))
    assert freeze(cls(1)).n == 1 and registry == [cls]


def sent_by(client_class, send):
    bodies = []

    def answer(request):
        bodies.append(json.loads(request.content))
        return httpx2.Response(200, json={})

    with httpx2.Client(transport=httpx2.MockTransport(answer), trust_env=False) as http:
        send(client_class(api_key="unused", base_url="http://127.0.0.1", http_client=http))
    return bodies[0]["messages"]


@pytest.mark.parametrize("kind", [list, PVector])
def test_the_openai_client_takes_frozen_messages(kind):
    import openai

    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    reply = openai.types.chat.ChatCompletionMessage.construct(role="assistant", tool_calls=[call])
    plain = [{"role": "user", "content": [{"type": "text", "text": "hi"}]}, reply]
    frozen = freeze(kind(plain))
    sent = sent_by(openai.OpenAI, lambda client: client.chat.completions.create(model="m", messages=frozen))
    assert sent == [plain[0], {"role": "assistant", "tool_calls": [call]}]


@pytest.mark.parametrize("kind", [list, PVector])
def test_the_anthropic_client_takes_frozen_messages(kind):
    import anthropic

    block = {"type": "tool_use", "id": "1", "name": "f", "input": {"q": [1]}}
    frozen = freeze(kind([{"role": "assistant", "content": [anthropic.types.ToolUseBlock(**block)]}]))
    sent = sent_by(anthropic.Anthropic, lambda client: client.messages.create(model="m", max_tokens=1, messages=frozen))
    assert sent == [{"role": "assistant", "content": [block]}]


def test_langchain_messages_still_convert():
    from langchain_core.messages import AIMessage, HumanMessage, convert_to_openai_messages

    plain = [HumanMessage("hi"), AIMessage("", tool_calls=[{"name": "f", "args": {"q": [1]}, "id": "1"}])]
    frozen = freeze(plain)
    assert frozen == plain
    assert convert_to_openai_messages(frozen) == convert_to_openai_messages(plain)
