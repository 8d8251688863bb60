"""Branch isolation done slowly and plainly: every past is a set, and every view is reduced again from the start.

All that it shares with the runtime is `Loops`, which counts laps and says what could lead where.
"""

import attrs

import actorgraph as ag
from actorgraph._plan.loops import Loops
from tests.simulation.blueprint import Node, Write, plain

MOST_TURNS = 45


class TooLong(Exception):
    pass


@attrs.define
class Observed:
    """What a run did. A turn is named by its path, its node and its inputs."""

    reads: set = attrs.Factory(set)
    routes: set = attrs.Factory(set)
    judged: set = attrs.Factory(set)


def turn_name(node, inputs):
    return repr((*node.path, node.name, plain(inputs)))


def seconds(value):
    """How long the turn that gives this value takes, where the timing is fixed."""
    return value % 7


@attrs.define(eq=False)
class Turn:
    """An outside message is a turn too, of depth -1. `writes` and `end` are set when it commits."""

    node: Node | None
    epoch: int
    laps: tuple
    past: set
    order: tuple
    inputs: tuple = ()
    writes: list[Write] = attrs.Factory(list)
    end: int = 0
    child: "Model | None" = None
    asked: bool = False

    @property
    def depth(self):
        return self.order[1]


@attrs.define
class Shared:
    """What the models of a graph and of its subgraphs have in common."""

    observed: Observed = attrs.Factory(Observed)
    answered: set = attrs.Factory(set)
    errors: set = attrs.Factory(set)
    turns: int = 0


class Model:
    """One run of one graph. It goes on after an error, since a real run may get further before it meets that."""

    def __init__(self, blueprint, nodes, state, shared, value=None, now=0):
        self.blueprint, self.nodes, self.first, self.shared, self.began = blueprint, nodes, state, shared, now
        self.loops = Loops({name: node.successors for name, node in nodes.items()}, ())
        self.commits, self.pending, self.arrivals, self.results = [], [], {}, []
        self.epochs = 0
        self.judge(state)
        self.follow(self.outside(nodes[ag.START]), state, None, value)

    # The rules

    def past_of_join(self, epoch, name, laps):
        waited = [
            t for t in self.commits if t.epoch == epoch and self.loops.could_lead(t.node.name, t.laps, name, laps)
        ]
        return set(waited).union(*(turn.past for turn in waited))

    def in_order(self):
        """Each write with its turn. A field's writes are in graph order until another epoch writes that field."""
        barriers, writer, keyed = {}, {}, []
        for turn in self.commits:
            for index, write in enumerate(turn.writes):
                name = write.field[0]  # A channel counts as one field.
                if writer.setdefault(name, turn.epoch) != turn.epoch:
                    barriers[name], writer[name] = barriers.get(name, 0) + 1, turn.epoch
                keyed.append(((barriers.get(name, 0), turn.order, index), turn, write))
        return [(turn, write) for _, turn, write in sorted(keyed, key=lambda item: item[0])]

    def view(self, reader=None):
        """The state without the commits of the reader's own epoch that are outside its past."""
        state = self.first
        for turn, write in self.in_order():
            if reader is None or turn is reader or turn in reader.past or turn.epoch != reader.epoch:
                state = self.blueprint.form.apply(state, write)
        return state

    def races(self, turn):
        rivals = [other for other in self.commits if other.epoch == turn.epoch and other not in turn.past]
        return any(self.overlap(a, b) for other in rivals for a in other.writes for b in turn.writes)

    def overlap(self, a, b):
        if a.field != b.field or self.blueprint.lenient or a.field[0] in self.blueprint.form.lenient:
            return False
        if a.claim is None or b.claim is None:
            return () in (a.claim, b.claim)
        return all(x == y for x, y in zip(a.claim, b.claim, strict=False))

    # Running

    def advance(self):
        """Run until all that is left waits for an answer."""
        while self.fire_a_join() or any(self.take(turn) for turn in list(self.pending)):
            pass
        self.judge(self.view(), binding=not self.pending)

    def fire_a_join(self):
        work = [*self.arrivals, *((turn.epoch, turn.node.name, turn.laps) for turn in self.pending)]
        for epoch, name, laps in self.arrivals:
            if not any(other[0] == epoch and self.loops.could_lead(*other[1:], name, laps) for other in work):
                arrivals = sorted(self.arrivals.pop((epoch, name, laps)))
                self.begin(name, epoch, laps, self.past_of_join(epoch, name, laps), (), [v for _, v in arrivals])
                return True
        return False

    def begin(self, name, epoch, laps, past, made_by, inputs):
        self.shared.turns += 1
        if self.shared.turns > MOST_TURNS:
            raise TooLong
        depth = 1 + max((turn.depth for turn in past), default=-1)
        order = (epoch, depth, list(self.nodes).index(name), laps, *made_by)
        self.pending.append(Turn(self.nodes[name], epoch, laps, past, order, tuple(inputs)))

    def take(self, turn):
        """Returns whether the turn committed."""
        node, name = turn.node, turn_name(turn.node, turn.inputs)
        start = max((other.end for other in turn.past), default=self.began)
        if node.child:
            return self.take_subgraph(turn, start)
        waits = node.asks and name not in self.shared.answered
        if waits and turn.asked:
            return False
        state = self.judge(self.view(turn))
        self.shared.observed.reads.add((name, self.blueprint.read(state)))
        turn.asked = waits
        if not waits:
            answer = self.blueprint.answer(node, state, turn.inputs)
            self.commit(turn, answer.writes, answer.goto, answer.value, start + seconds(answer.value))
        return not waits

    def take_subgraph(self, turn, start):
        view = self.judge(self.view(turn))
        if turn.child is None:
            state = self.blueprint.form.inherit(view)
            value = turn.inputs if len(turn.inputs) > 1 and any(turn.inputs) else turn.inputs[0]
            turn.child = Model(self.blueprint, turn.node.child, state, self.shared, value, start)
        child = turn.child
        child.advance()
        if not child.pending:
            writes = [write for writer, write in child.in_order() if writer.node and not child.replaced(writer, write)]
            self.commit(turn, writes, None, child.value, child.end)
        return not child.pending

    def commit(self, turn, writes, goto, value, end):
        turn.writes, turn.end = writes, end
        if self.races(turn):
            self.shared.errors.add(ag.ConflictError)
        self.pending.remove(turn)
        self.commits.append(turn)
        self.follow(turn, self.judge(self.view(turn)), goto, value)

    def follow(self, turn, state, goto, value):
        node, targets = turn.node, goto
        if goto is None:
            targets = list(node.edges)
            for index in range(len(node.routers)):
                self.shared.observed.routes.add((turn_name(node, value), self.blueprint.read(state)))
                targets += self.blueprint.route(node, index, state, value)
        if not targets or ag.END in targets:
            self.results.append((turn.order, value))
        for position, target in enumerate(targets):
            sent = isinstance(target, ag.Send)
            if not sent and (target == ag.END or target in targets[:position]):
                continue
            name, input = (target.node, target.payload) if sent else (target, value)
            laps = self.loops.follow(node.name, turn.laps, name)
            if sent or self.nodes[name].each:
                self.begin(name, turn.epoch, laps, {turn, *turn.past}, (turn.order, position), [input])
            else:
                self.arrivals.setdefault((turn.epoch, name, laps), []).append((turn.order, input))

    def judge(self, state, binding=True):
        if self.blueprint.checked:
            self.shared.observed.judged.add(self.blueprint.read(state))
            if binding and not self.blueprint.accepts(state):
                self.shared.errors.add(ag.ValidationError)
        return state

    # From outside

    def outside(self, node=None):
        self.epochs += 1
        return Turn(node, self.epochs, (), set(), (self.epochs, -1, 0, ()), end=self.began)

    def send(self, name, payload):
        message = self.outside()
        self.begin(name, message.epoch, self.loops.first_laps(name), set(), (message.order, 0), [payload])

    def edit(self, writes):
        message = self.outside()
        message.writes = writes
        self.commits.append(message)
        self.judge(self.view())
        for child in self.children:
            child.edit(writes)

    def replaced(self, turn, write):
        """Whether an edit has since set the whole field, so that a subgraph does not hand this write back."""
        edits = [later for later in self.commits[self.commits.index(turn) :] if later.node is None]
        return any(other.field == write.field and other.claim == () for edit in edits for other in edit.writes)

    # Looking on

    @property
    def children(self):
        return [turn.child for turn in self.pending if turn.child]

    @property
    def value(self):
        return max([result for result in self.results if result[1] is not None], default=(None, None))[1]

    @property
    def end(self):
        return max((turn.end for turn in self.commits), default=self.began)

    def questions(self, epoch=None):
        """The names of the turns that wait for an answer, in graph order."""
        turns = sorted((turn for turn in self.pending if epoch in (None, turn.epoch)), key=lambda turn: turn.order)
        return [name for t in turns for name in (t.child.questions() if t.child else [turn_name(t.node, t.inputs)])]

    def written_by_children(self):
        own = [write for child in self.children for turn in child.commits if turn.node for write in turn.writes]
        return own + [write for child in self.children for write in child.written_by_children()]
