"""Classifiers run in parallel, and a vote reads their values from ctx.inputs: python examples/vote.py [TEXT]"""

import sys
from collections import Counter

import trio

import actorgraph as ag


@ag.state
class Mail:
    text: str = ag.field()
    verdict: str = ""


def label(spam: bool) -> ag.Command:
    """A value goes to the next node and not into the state, so the classifiers cannot conflict."""
    return ag.Command(value="spam" if spam else "ham")


async def words(mail: Mail) -> ag.Command:
    return label(any(word in mail.text.lower() for word in ("free", "prize", "winner")))


async def shouting(mail: Mail) -> ag.Command:
    return label("!!" in mail.text or mail.text.isupper())


async def links(mail: Mail) -> ag.Command:
    return label("://" in mail.text)


async def vote(mail: Mail, ctx: ag.Context[None, str | None]) -> ag.Update[Mail]:
    """Runs once, after all of them. A classifier that was skipped arrives with None."""
    votes = Counter(value for value in ctx.inputs if value is not None)
    winner, count = votes.most_common(1)[0] if votes else ("unknown", 0)
    return ag.update(Mail, verdict=f"{winner}, by {count} of {len(ctx.inputs)}")


graph = ag.Graph(Mail, isolation="branch").add_node("vote", vote)
for classifier in (words, shouting, links):
    name = classifier.__name__
    graph.add_node(name, classifier, timeout=5, on_error="skip").add_edge(ag.START, name).add_edge(name, "vote")
app = graph.compile(name="vote")


async def main(text: str) -> None:
    print((await app.run({"text": text})).state.verdict)


if __name__ == "__main__":
    trio.run(main, " ".join(sys.argv[1:]) or "Claim your free prize!!")
