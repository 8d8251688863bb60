"""`open_store(redact=)`."""

import pytest

import actorgraph as ag
from tests.threads.support import chain

SECRET = "sk-hunter2"


def hide(text):
    return text.replace(SECRET, "[key]")


def leaks(state):
    raise OSError(f"GET /?key={SECRET} failed")


def failing():
    inner = chain(
        skipped=leaks, call=leaks, options={"skipped": {"on_error": "skip"}, "call": {"retry": ag.Retry(2, delay=0)}}
    )
    return chain(sub=inner)


async def all_that_is_told(backend, redact):
    """The texts of a failed run on a host: those of its events, its summary and its turns."""
    async with ag.open_store(backend, redact=redact) as store, ag.open_host(store) as host, host.events("t") as events:
        with pytest.raises(ag.NodeError, match=SECRET):
            await (await host.start(failing(), thread="t")).wait()
        texts = []
        async for event in events:
            texts += filter(None, [getattr(event, "error", None)])
            if event.type == "run_finished":
                break
        texts.append((await store.thread("t").info()).error)
        return texts + [failure.error.message for turn in await store.thread("t").turns() for failure in turn.failures]


async def test_it_rewrites_all_that_is_stored_and_published_but_not_what_is_raised(backend):
    texts = await all_that_is_told(backend, hide)
    assert len(texts) == 10 and all("key=[key] failed" in text for text in texts)
    assert SECRET.encode() not in b"".join(backend.written) + (await backend.head("t")).summary


def raises(text):
    raise ValueError(text)


@pytest.mark.parametrize(("redact", "why"), [(raises, "raised ValueError"), (str.encode, "returned bytes, not str")])
async def test_if_it_fails_the_text_is_withheld_and_the_run_ends_as_it_would(backend, redact, why):
    assert set(await all_that_is_told(backend, redact)) == {
        f"The text of this error is withheld, because redact {why}."
    }
    assert SECRET.encode() not in b"".join(backend.written)


async def test_it_gets_a_long_message_before_that_is_cut(backend):
    def long(state):
        raise OSError("." * 3_995 + SECRET)

    async with ag.open_store(backend, redact=hide) as store:
        await chain(long=long, options={"long": {"on_error": "skip"}}).thread("t", store).run()
        assert (await store.thread("t").turns())[0].error.message.endswith(".[key]")


async def test_it_rewrites_the_recorded_refusal_of_a_live_commit(backend):
    def within(state):
        if state.spent:
            raise ag.ValidationError(f"The account {SECRET} is empty.")

    @ag.state(check=within)
    class Budget:
        spent: int = ag.field(reducer=ag.add, live=True)

    async def spend(state, ctx):
        with pytest.raises(ag.ValidationError, match="is empty"):
            await ctx.commit({"spent": 1})

    async with ag.open_store(backend, redact=hide) as store:
        await chain(Budget, spend=spend).thread("t", store).run()
    stored = b"".join(backend.written)
    assert b"refusal" in stored and SECRET.encode() not in stored


async def coroutine(text):
    return text


@pytest.mark.parametrize("redact", ["secret", coroutine, lambda: ""])
async def test_what_is_no_plain_function_of_text_is_refused(redact):
    with pytest.raises(TypeError, match="redact takes a plain function"):
        async with ag.open_store("memory://", redact=redact):
            pass
