"""A supervisor gives each question to a specialist subgraph: python examples/supervisor.py

supervisor ─► billing or repairs ─► supervisor ...    repairs may hand a question off to billing
"""

from collections.abc import Sequence

import trio

import actorgraph as ag


@ag.state
class Desk:
    questions: Sequence[str] = ag.field()
    replies: Sequence[str] = ag.field(reducer=ag.gather)


@ag.state
class Case:
    question: str = ag.field()
    advice: str | None = None  # private to the specialist
    replies: Sequence[str] = ag.field(reducer=ag.gather)  # shared: the new items go back to the desk


def specialist(name: str, manual: dict[str, str]) -> ag.App[Case]:
    async def look_up(case: Case) -> ag.Update[Case]:
        return ag.update(Case, advice=next((manual[word] for word in manual if word in case.question), None))

    async def reply(case: Case) -> ag.Update[Case] | None:
        return None if case.advice is None else ag.update(Case, replies=[f"{name}: {case.advice}"])

    graph = ag.Graph(Case).add_sequence([("look_up", look_up), ("reply", reply)])
    return graph.add_edge(ag.START, "look_up").compile(name=name)


async def supervisor(desk: Desk) -> ag.Command:
    if len(desk.replies) == len(desk.questions):
        return ag.Command(goto=ag.END)
    question = desk.questions[len(desk.replies)]
    return ag.Command(goto=ag.Send("repairs" if "broken" in question else "billing", {"question": question}))


def hand_off(case: Case) -> ag.Command | None:
    """What repairs cannot fix, billing may refund."""
    if case.advice is None:
        return ag.Command(goto=ag.Send("billing", {"question": f"refund: {case.question}"}))
    return None


billing = specialist("billing", {"refund": "Your refund is on its way.", "": "Your invoices are in your account."})
repairs = specialist("repairs", {"router": "Switch it off for ten seconds."})

graph = ag.Graph(Desk)
graph.add_node("supervisor", supervisor, destinations=["billing", "repairs"])
graph.add_node("billing", billing, retry=ag.Retry(attempts=2), timeout=30)
graph.add_node("repairs", repairs, output=hand_off, destinations=["billing"])
graph.add_edge([ag.START, "billing", "repairs"], "supervisor")
app = graph.compile(name="desk")


async def main() -> None:
    result = await app.run({"questions": ["my router is broken", "where is my invoice?", "my screen is broken"]})
    for question, reply in zip(result.state.questions, result.state.replies, strict=True):
        print(f"{question:22}{reply}")


if __name__ == "__main__":
    trio.run(main)
