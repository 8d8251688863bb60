"""A release changes the loops around a thread's unfinished work."""

from collections import Counter
from collections.abc import Sequence

import pytest
import trio

import actorgraph as ag
from tests.threads.support import answering, finish

pytestmark = pytest.mark.usefixtures("either_way")


@ag.state
class Trail:
    log: Sequence[str] = ag.field(reducer=ag.gather)


class Release:
    """Graphs from text. "a>b" is an edge, and "b>a:3>c" goes to a until b has run 3 times, and then to c.

    Each node pays once. One that is named in `asks` then asks, on that visit.
    """

    def __init__(self, isolation="shared", inside=False, **asks):
        self.isolation, self.inside, self.asks = isolation, inside, asks
        self.paid, self.keys, self.saw = Counter(), [], {}

    def node(self, name):
        async def run(state, ctx):
            visit = state.log.count(name) + 1
            await ctx.once("pay", self.pay, name, ctx.idempotency_key("pay"))
            if self.asks.get(name) == visit:
                await ctx.interrupt("first")
                await ctx.interrupt("second")
            self.saw[name] = list(state.log)
            return {"log": [name]}

        return run

    def pay(self, name, key):
        self.paid[name] += 1
        self.keys.append(key)

    def __call__(self, text, each=None):
        graph, edges = ag.Graph(Trail, isolation=self.isolation), [edge.split(">") for edge in text.split()]
        for name in sorted({part.partition(":")[0] for edge in edges for part in edge} - {""}):
            graph.add_node(name, self.node(name), **({"join": "each"} if name == each else {}))
        for source, target, *otherwise in edges:
            if not otherwise:
                graph.add_edge(source or ag.START, target)
                continue
            (back, _, times), out = target.partition(":"), otherwise[0] or ag.END

            def route(state, source=source, back=back, times=int(times), out=out):
                return back if state.log.count(source) % times else out

            graph.add_conditional_edges(source, route, [back, out])
        if not self.inside:
            return graph.compile()
        outer = ag.Graph(Trail, isolation=self.isolation).add_node("sub", graph.compile())
        return outer.add_edge(ag.START, "sub").compile()


FORK = "a>x a>y x>j y>j"
CASES = {
    "added": (">a a>b b>c", ">a a>b b>c c>a:2>", {"b": 1}),
    "added around the node alone": (">a a>b b>c", ">a a>b b>b:3>c", {"b": 1}),
    "added around a half-full join": (f">a {FORK}", f">a {FORK} j>a:2>", {"x": 1}),
    "added around a loop": (">p p>a a>b b>a:3>q", ">p p>a a>b b>a:3>q q>p:2>", {"b": 2}),
    "added around two loops on different laps": (
        ">a a>x a>y x>x:3>j y>y:4>j",
        ">a a>x a>y x>x:3>j y>y:4>j j>a:2>",
        {"x": 2, "y": 4},
    ),
    "added inside a loop": (f">a {FORK} j>a:3>", ">a a>x a>y x>x:1>j y>j j>a:3>", {"x": 2}),
    "removed inside a loop": (">a a>x a>y x>x:1>j y>j j>a:3>", f">a {FORK} j>a:3>", {"x": 2}),
    "removed around a loop": (">p p>a a>b b>a:3>q q>p:1>", ">p p>a a>b b>a:3>q", {"b": 2}),
    "removed around a half-full join": (f">a {FORK} j>a:1>", f">a {FORK}", {"x": 1}),
    "widened": (f">a {FORK} j>a:2>q", f">a {FORK} j>a:2>q q>a:1>", {"x": 2}),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("isolation", ["shared", "branch"])
@pytest.mark.parametrize("inside", [False, True], ids=["outermost", "in a subgraph"])
async def test_the_thread_goes_on_as_if_it_had_begun_under_the_new_graph(case, isolation, inside, store):
    old, new, asks = CASES[case]
    release, model = Release(isolation, inside, **asks), Release(isolation, inside, **asks)
    thread = release(old).thread("t", store)
    paused = await thread.resume(answering(await thread.run()))
    assert {question.name for question in paused.interrupts} == {"second"}

    thread = release(new).thread("t", store)
    assert (await thread.load()).interrupts == paused.interrupts
    assert (await thread.resume()).interrupts == paused.interrupts
    result = await thread.resume(answering(paused))
    expected = await finish(model(new).thread("model", store))
    assert (result.status, result.state, release.paid) == ("done", expected.state, model.paid)
    assert len(set(release.keys)) == len(release.keys)
    assert isolation == "shared" or release.saw == model.saw
    assert (await thread.history())[-1].after == result.state and (await thread.turns())[-1].status == "done"


async def test_an_isolated_join_still_sees_a_branch_of_an_earlier_lap_that_went_elsewhere(store):
    loop = ">a a>side side>a:1> a>b b>a:3>report side>report:1>"
    release = Release("branch", b=3)
    await release(loop).thread("t", store).run()
    await finish(release(f"{loop.replace('>a a>side', '>p p>a a>side', 1)} report>p:1>").thread("t", store))
    assert Counter(release.saw["report"]) == {"a": 3, "side": 3, "b": 3}


async def test_no_turn_gets_the_key_of_an_earlier_one_when_a_loop_comes_and_goes(store):
    release, line, looped = Release(b=1, a=2), ">a a>b b>c", ">a a>b b>c c>a:2>"
    await release(line).thread("t", store).run()
    thread = release(looped).thread("t", store)
    paused = await thread.resume(answering(await thread.resume(answering(await thread.load()))))
    await release(line).thread("t", store).resume(answering(paused))
    result = await finish(release(line).thread("t", store))
    assert list(result.state.log) == [*"abcabc"]
    assert len(set(release.keys)) == len(release.keys) == 6


async def test_sends_keep_their_order_their_results_and_their_timers(store, autojump_clock):
    paid = []

    async def work(state, ctx):
        await ctx.once("pay", paid.append, ctx.input)
        await ctx.sleep("nap", 100 * (ctx.input == "1"))
        return {"log": [ctx.input]}

    def app(looped):
        graph = ag.Graph(Trail).add_node("plan", lambda state: None).add_node("work", work)
        graph.add_node("join", lambda state: None).add_edge(ag.START, "plan").add_edge("work", "join")
        graph.add_conditional_edges("plan", lambda state: [ag.Send("work", n) for n in "012"], ["work"])
        graph.add_conditional_edges("join", lambda state: ag.END, ["plan", ag.END] if looped else [ag.END])
        return graph.compile()

    assert (await app(False).thread("t", store).run()).status == "paused"
    await trio.sleep(100)
    result = await app(True).thread("t", store).resume()
    assert (result.status, list(result.state.log), sorted(paid)) == ("done", [*"012"], [*"012"])


async def test_arrivals_from_several_laps_of_a_removed_loop_are_refused_and_can_be_discarded(store):
    release = Release(slow=1)
    await release(">a a>slow slow>j a>j a>a:2> j>a:1>", each="a").thread("t", store).run()
    thread = release(">a a>slow slow>j a>j").thread("t", store)
    with pytest.raises(ag.MigrationError, match=r"'j' holds arrivals from several laps.*discard=True"):
        await thread.resume()
    release.asks.clear()
    assert (await thread.run(discard=True)).status == "done"
