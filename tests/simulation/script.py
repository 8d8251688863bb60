"""What a caller does at each pause of a random graph, and what the model says must come of it."""

import random

import attrs

from tests.simulation.blueprint import HOP, Blueprint, as_update
from tests.simulation.model import Model, Shared, TooLong


@attrs.frozen
class Act:
    """`kind` is "start", "answer", "edit", "send" or "cancel". `questions` are those open once the run rests again."""

    kind: str
    argument: object
    questions: list[str]


@attrs.frozen
class Script:
    blueprint: Blueprint
    model: Model
    acts: list[Act]

    @property
    def errors(self):
        """The last act ends with one of these, if there are any."""
        return self.model.shared.errors


def write_script(seed):
    """Loops get less and less fuel, and at last another graph is drawn, until the run is short enough."""
    for attempt in range(100):
        try:
            return _script_for(Blueprint(seed * 100 + attempt // 3, fuel=(9, 5, 2)[attempt % 3]))
        except TooLong:
            continue
    raise TooLong


def _script_for(blueprint):
    dice = random.Random(blueprint.seed)
    model = Model(blueprint, blueprint.nodes, blueprint.form.start, Shared())
    model.advance()
    acts = [Act("start", None, model.questions())]
    while model.pending and not model.shared.errors:
        if dice.random() < 0.05:
            return Script(blueprint, model, [*acts, Act("cancel", None, [])])
        act = dice.choice([_answer, _answer, _edit, _send] if blueprint.outside else [_answer])
        kind, argument = act(dice, model)
        model.advance()
        acts.append(Act(kind, argument, model.questions()))
    return Script(blueprint, model, acts)


def _answer(dice, model):
    """Only one epoch moves at a time, since the order between two that run together is up to their timing."""
    names = model.questions(dice.choice(model.pending).epoch)
    names = dice.sample(names, dice.randint(1, len(names)))
    model.shared.answered.update(names)
    return "answer", names


def _edit(dice, model):
    """An edit that changes a part of what a subgraph has claimed is left to the tests of subgraph edits."""
    claimed = {write.field for write in model.written_by_children() if write.claim is not None}
    writes = [w for w in model.blueprint.writes(dice, daring=0.15) if w.claim == () or w.field not in claimed]
    if not writes:
        return _answer(dice, model)
    model.edit(writes)
    return "edit", as_update(writes)


def _send(dice, model):
    """The model knows no races across epochs, which a paused subgraph could run into."""
    if model.blueprint.nesting and not model.blueprint.lenient:
        return _edit(dice, model)
    message = dice.choice(list(model.nodes)[1:]), 3 * HOP + dice.randrange(HOP)
    model.send(*message)
    return "send", message
