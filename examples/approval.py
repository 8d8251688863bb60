"""A refund that waits for a person. The process exits at the question, and another takes the answer.

python examples/approval.py         asks, and exits
python examples/approval.py yes     or `no`: resumes
"""

import sys
from collections.abc import Sequence

import trio

import actorgraph as ag


@ag.state
class Refund:
    order: str = "A-1001"
    amount: int = ag.field(default=120, validator=ag.in_range(1, 10_000))
    log: Sequence[str] = ag.field(reducer=ag.append)


async def send_money(amount: int, key: str) -> str:
    """Stands for a payment service, which would ignore a second request with the same key."""
    print(f"sending {amount}")
    return f"receipt-{key[:8]}"


async def review(state: Refund, ctx: ag.Context) -> ag.Command:
    # The answer counts only for this payload: if the amount changes meanwhile, the question is asked again.
    approved = await ctx.interrupt("approve", {"order": state.order, "amount": state.amount}, expect=bool)
    return ag.Command(update={"log": ["approved" if approved else "declined"]}, goto="pay" if approved else ag.END)


async def pay(state: Refund, ctx: ag.Context) -> ag.Update[Refund]:
    receipt = await ctx.once("pay", send_money, state.amount, ctx.idempotency_key("pay"))
    return ag.update(Refund, log=[f"paid, {receipt}"])


graph = ag.Graph(Refund)
graph.add_node("review", review, destinations=["pay", ag.END])
graph.add_node("pay", pay)
graph.add_edge(ag.START, "review")
app = graph.compile(name="approval")


async def main(answer: str | None) -> None:
    async with ag.open_store("sqlite:///approval.db") as store:
        thread = app.thread("refund", store)
        if answer is None:
            await thread.delete()
            (question,) = (await thread.run()).interrupts
            print(f"paused: {question.name} {question.payload}? Run this again with yes or no.")
        elif await store.threads(status="paused"):
            (question,) = (await thread.load()).interrupts
            result = await thread.resume(answers={question.id: answer == "yes"})
            print(f"{result.status}: {'; '.join(result.state.log)}")
        else:
            print("No question is open. Run this with no argument first.")


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["yes"], ["no"]):
        sys.exit(__doc__)
    trio.run(main, sys.argv[1] if sys.argv[1:] else None)
