"""A thread keeps the value of its last run."""

import actorgraph as ag


async def test_a_snapshot_has_the_value_of_the_run_that_it_follows():
    async def echo(state):
        return ag.Command(update={"runs": state.get("runs", 0) + 1}, value=state["say"])

    app = ag.Graph().add_node("echo", echo).add_edge(ag.START, "echo").compile()
    async with ag.open_store("memory://") as store:
        thread = app.thread("t", store)
        for say in ("one", None, "three"):
            await thread.run({"say": say})
            assert (await thread.load()).value == (await store.thread("t").load()).value == say
        assert [(await thread.load(at=seq)).value for seq in (0, 1, 2)] == [None, "one", None]
