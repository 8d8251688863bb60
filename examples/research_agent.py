"""Plan questions, research them in parallel in a folder of documents, ask for approval, and stream a report.

    export OPENAI_BASE_URL=... OPENAI_API_KEY=... OPENAI_MODEL=...
    python examples/research_agent.py "How do threads survive a crash?" --folder docs

Kill it at any point and give the same command again: only the turns that had not committed run again.
"""

import argparse
import hashlib
import heapq
import math
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import trio

import actorgraph as ag
from actorgraph import agents

try:
    from openai import AsyncOpenAI
except ImportError:
    sys.exit("This example needs the openai package: pip install 'actorgraph[openai]'")

if missing := [name for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY", "OPENAI_MODEL") if not os.environ.get(name)]:
    sys.exit(f"Set {', '.join(missing)}. Any OpenAI-compatible endpoint will do; a local one usually takes any key.")

model = agents.OpenAIModel(AsyncOpenAI(), os.environ["OPENAI_MODEL"])


@ag.state
class Research:
    topic: str = ag.field()
    folder: str = "docs"
    questions: Sequence[str] = ()
    notes: Sequence[str] = ag.field(reducer=ag.gather)  # in the order of the questions, whichever finishes first
    report: str = ""
    usage: agents.Usage = ag.channel()


def passages(folder: str) -> list[tuple[str, str]]:
    files = sorted(path for path in Path(folder).rglob("*") if path.suffix in (".md", ".txt") and path.is_file())
    if not files:
        raise FileNotFoundError(f"There is no .md or .txt file under {folder}. Name another folder.")
    texts = {str(path.relative_to(folder)): path.read_text(encoding="utf-8", errors="replace") for path in files}
    return [(name, passage) for name, text in texts.items() for passage in text.split("\n\n")]


def search(folder: str, question: str) -> list[tuple[str, str]]:
    """The three passages that share most words with the question, allowing for their length."""
    wanted = set(re.findall(r"\w{4,}", question.lower()))

    def score(passage: tuple[str, str]) -> float:
        words = re.findall(r"\w+", passage[1].lower())
        return len(wanted.intersection(words)) / math.sqrt(len(words) + 30)

    return [(name, text[:1500]) for name, text in heapq.nlargest(3, filter(score, passages(folder)), key=score)]


async def ask(ctx: ag.Context, system: str, prompt: str) -> agents.Reply:
    reply = await model.ask(ctx, prompt, system=system)
    if reply.stop != "done" or not reply.text.strip():
        raise RuntimeError(f"The model gave no whole answer (stop: {reply.stop}): {reply.text[:200]!r}")
    return reply


async def plan(state: Research, ctx: ag.Context) -> dict[str, Any]:
    await trio.to_thread.run_sync(passages, state.folder)  # a wrong folder should cost no request
    reply = await ask(ctx, "Plan research on the topic. Write three short questions, one a line.", state.topic)
    lines = [re.sub(r"^\s*(\d+[.)]|[-*])", "", line).strip() for line in reply.text.splitlines()]
    questions = list(dict.fromkeys(line for line in lines if line.endswith("?")))[:5]
    return {"questions": questions or [state.topic], "usage": reply.usage}


async def study(state: Research, ctx: ag.Context[None, str]) -> dict[str, Any]:
    found = await trio.to_thread.run_sync(search, state.folder, ctx.input)
    if not found:
        return {"notes": [f"{ctx.input}\nThe documents say nothing on this."]}
    quoted = "\n\n".join(f"[{name}] {text}" for name, text in found)
    reply = await ask(ctx, "Answer in two sentences, from the passages only.", f"{quoted}\n\nQuestion: {ctx.input}")
    sources = ", ".join(dict.fromkeys(name for name, _ in found))
    return {"notes": [f"{ctx.input}\n{reply.text.strip()} ({sources})"], "usage": reply.usage}


async def approve(state: Research, ctx: ag.Context) -> ag.Command:
    approved = await ctx.interrupt("approve", "\n\n".join(state.notes), expect=bool)
    return ag.Command(goto="write" if approved else ag.END)


async def write(state: Research, ctx: ag.Context) -> dict[str, Any]:
    reply = await ask(ctx, "Write a short report from the notes.", "\n\n".join([state.topic, *state.notes]))
    return {"report": reply.text, "usage": reply.usage}


graph = ag.Graph(Research, isolation="branch")
graph.add_node("plan", plan)
graph.add_node("study", study)
graph.add_node("approve", approve, destinations=["write", ag.END])
graph.add_node("write", write)
graph.add_edge(ag.START, "plan")
graph.add_conditional_edges("plan", lambda state: [ag.Send("study", q) for q in state.questions], ["study"])
graph.add_edge("study", "approve")
app = graph.compile(name="research", defaults={"retry": ag.Retry(attempts=3, on=agents.IncompleteReply)})


def show(text: str, end: str = "\n") -> None:
    """A model's text may hold control characters, which a terminal would obey."""
    print(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text), end=end, flush=True)


async def advance(thread: ag.Thread[Research], input: Any) -> ag.Result[Research]:
    async with thread.start(input) as run, run.events(overflow="block") as events:
        async for event in events:
            if isinstance(event, ag.Emitted) and (event.node, event.kind) == ("write", "token"):
                show(event.data, end="")
            elif isinstance(event, ag.TurnStarted) and event.error:
                show(f"\n[{event.node}] starts over after {event.error}")
            elif isinstance(event, ag.Change) and event.node != "write":
                show(f"[{event.node}] done")
        return await run.wait()


async def main(topic: str, folder: str, url: str, yes: bool) -> None:
    folder = str(Path(folder).resolve())
    async with ag.open_store(url) as store:
        thread = app.thread(hashlib.sha256(ascii((topic, folder)).encode()).hexdigest()[:16], store)
        try:
            if (await thread.load()).status == "done":
                await thread.delete()
            result = await advance(thread, ag.Resume())
        except ag.ThreadNotFound:
            result = await advance(thread, {"topic": topic, "folder": folder})
        for question in result.interrupts:
            show(f"\n{question.payload}\n")
            answer = "y" if yes else await trio.to_thread.run_sync(prompt, abandon_on_cancel=True)
            result = await advance(thread, ag.Resume({question.id: answer.strip().lower() in ("y", "yes")}))
    usage = result.state.usage
    show(f"\n\n{usage.requests} requests, {usage.input_tokens} tokens in, {usage.output_tokens} out.")


def prompt() -> str:
    return input("Write the report from these notes? [y/N] ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Research a topic in a folder of .md and .txt files.")
    parser.add_argument("topic")
    parser.add_argument("--folder", default="docs")
    parser.add_argument("--store", default="sqlite:///research.db")
    parser.add_argument("--yes", action="store_true", help="approve without asking")
    args = parser.parse_args()
    try:
        trio.run(main, args.topic, args.folder, args.store, args.yes)
    except ag.Error as error:
        sys.exit(str(error))
    except (EOFError, KeyboardInterrupt):
        sys.exit("\nStopped. Give the same command again to go on.")
