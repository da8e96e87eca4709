"""One step: a best-first search over imagined states, and the plan that it finds."""

import collections
import copy
import dataclasses
import heapq
import itertools
import math
import random
from typing import NamedTuple, Self

from comap_jax.core import (
    Agent,
    Decision,
    History,
    Outcome,
    Program,
    Record,
    Response,
    Step,
    Tokens,
)
from comap_jax.methods.comap_search.config import LookaheadConfig
from comap_jax.methods.comap_search.world_model import OutcomeModel, Prediction

_LEAST_VALUE = 0.01
_WASTED = 10.0  # The cost in nats of an action that is predicted to be rejected, or was tried.
_SHOWN_NODES = 24


class Node(NamedTuple):
    """An imagined step, and the one before it."""

    parent: "Node | None"
    action: Response
    log_prob: float
    prediction: Prediction

    def path(self) -> list["Node"]:
        return [*(self.parent.path() if self.parent else ()), self]


class Tree(NamedTuple):
    """The steps that one search has imagined, in order, and the last of a winning path."""

    nodes: list[Node]
    win: Node | None


@dataclasses.dataclass(kw_only=True)
class SearchAgent(Agent):
    """An agent that looks for a win in its world model, and follows it while reality agrees."""

    world_model: OutcomeModel
    settings: LookaheadConfig
    exploration: float = 0.0
    rng: random.Random | None = None
    shows_tree: bool = True

    def __post_init__(self) -> None:
        self._candidates: dict[Tokens, list[tuple[Response, float]]] = {}
        self._predictions: dict[tuple[Tokens, str], Prediction] = {}
        self._plan: dict[Tokens, Response] = {}
        self._tried: collections.Counter[tuple[Tokens, str]] = collections.Counter()
        self._state: History | None = None
        self._after: History | None = None
        self._retried: History | None = None
        self._last: tuple[Tokens, str] | None = None

    def act(self, history: History) -> Program[Decision]:
        history = yield from self._own_history(history)
        self._correct(history)
        (draft, log_prob), known = (yield from self._draft(history)), len(self._predictions)
        chosen, tree, sure = self._plan.pop(history.tokens, None), None, self.settings.sure
        is_sure = sure is not None and math.exp(log_prob) >= sure
        if self.rng and self.rng.random() < self.exploration:
            chosen, _ = self.rng.choice((yield from self.candidates(history)))
        elif not chosen and is_sure and (yield from self._is_promising(history, draft)):
            chosen = draft
        elif not chosen:
            tree = yield from self.search(history)
            chosen = (
                self._follow(history, tree.win) if tree.win else self._best_guess(history, tree)
            )
        self._state = history
        info: Record = {"imagined_steps": len(self._predictions) - known}
        info |= {"tree": self._outline(tree)} if tree and self.shows_tree else {}
        revised, expected = chosen.action != draft.action, self._imagined(history, chosen)
        info |= {"expected": self.world_model.decode(expected)} if revised and expected else {}
        return Decision(chosen, draft, self._imagined(history, draft), revised=revised, info=info)

    def record(self, decision: Decision, outcome: Outcome) -> Step:
        """Notes the action that was really executed, which a user may have chosen."""
        state, chosen = self._state or self._retried or self._after, decision.chosen
        self._state = self._retried = None
        self._last = (state.tokens, chosen.action) if state else None
        if state and self.settings.forget_rejected:
            self._after = self.prompts.extend(state, chosen.tokens, outcome.observation)
            self._retried = state if self.prompts.env.is_rejection(outcome.observation) else None
        if self._last:  # A real rejection counts twice, to rank below an imagined one.
            self._tried[self._last] += 2 if self._retried else 1
        return super().record(decision, outcome)

    def search(self, root: History) -> Program[Tree]:
        """Imagines the cheapest untried step next, until a win is found or the budget is spent.

        A path costs minus the log-probability of its actions and of its states. The value of its
        last step orders paths too. A state that is reached twice is searched once.
        """
        settings, order, nodes, reached = (
            self.settings,
            itertools.count(),
            list[Node](),
            {root.tokens},
        )
        frontier: list[tuple[float, int, float, int, Node | None, Response, float]] = []

        def expand(parent: Node | None, cost: float, depth: int) -> Program[None]:
            history = parent.prediction.history if parent else root
            promise = self._log_value(parent) if parent else 0.0
            for action, log_prob in (yield from self.candidates(history)):
                entry = cost - log_prob, depth + 1, parent, action, log_prob
                heapq.heappush(frontier, (cost - log_prob - promise, next(order), *entry))

        yield from expand(None, 0.0, 0)
        limit = len(self._predictions) + self._allowance()
        while frontier and len(self._predictions) < limit:
            _, _, cost, depth, parent, action, log_prob = heapq.heappop(frontier)
            history = parent.prediction.history if parent else root
            prediction = yield from self._predict(history, action)
            nodes.append(node := Node(parent, action, log_prob, prediction))
            _, after, estimate, confidence = prediction
            if confidence < settings.confidence or estimate.rejected > 0.5:
                continue
            if estimate.won > 0.5:
                return Tree(nodes, node)
            if estimate.done <= 0.5 and depth < settings.depth and after.tokens not in reached:
                reached.add(after.tokens)
                yield from expand(node, cost - math.log(max(confidence, 1e-30)), depth)
        return Tree(nodes, None)

    def candidates(self, history: History) -> Program[list[tuple[Response, float]]]:
        """Returns the draft and the next likeliest actions, with their log-probabilities."""
        if history.tokens not in self._candidates:
            count, least = 1 + self.settings.candidates, self.settings.min_probability
            self._candidates[history.tokens] = yield from self.policy.likeliest(
                history, count, least
            )
        return self._candidates[history.tokens]

    def fork(self) -> Self:
        other = copy.copy(self)
        other._predictions, other._plan = dict(self._predictions), dict(self._plan)
        other._tried = self._tried.copy()
        return other

    def _draft(self, history: History) -> Program[tuple[Response, float]]:
        """A sure draft needs no other candidates, so then they are left until they are searched."""
        if self.settings.sure is None or history.tokens in self._candidates:
            return (yield from self.candidates(history))[0]
        return (yield from self.policy.likeliest(history, 1))[0]

    def _is_vetoed(self, prediction: Prediction) -> bool:
        """A false alarm on the one needed action loses the episode, so a guess is not enough."""
        rejected, prompts = prediction.estimate.rejected, self.prompts
        if prediction.observation and prompts.env.is_rejection(
            prompts.chat.decode(prediction.observation)
        ):  # Heads that have read a rejection are certain of it, however unlikely it was.
            rejected = min(rejected, prediction.confidence)
        return rejected > self.settings.veto

    def _own_history(self, whole: History) -> Program[History]:
        """With `forget_rejected` it lacks each rejected step after which a candidate was left."""
        if state := self._retried:
            candidates = yield from self.candidates(state)
            if not all(self._repeats(state, action) for action, _ in candidates):
                return state
        return self._after or whole

    def _allowance(self) -> int:
        """Once the episode's budget is spent, it is only as many as the candidates of one state."""
        budget, whole = self.settings.budget, self.settings.episode_budget
        if whole is None:
            return budget
        return min(budget, max(whole - len(self._predictions), 1 + self.settings.candidates))

    def _predict(self, history: History, action: Response) -> Program[Prediction]:
        if (key := (history.tokens, action.action)) not in self._predictions:
            self._predictions[key] = yield from self.world_model.step(history, action)
        return self._predictions[key]

    def _is_promising(self, history: History, action: Response) -> Program[bool]:
        """Whether the action is new in this state, and imagined to be accepted."""
        if self._repeats(history, action):
            return False
        return not self._is_vetoed((yield from self._predict(history, action)))

    def _correct(self, history: History) -> None:
        """Puts the real outcome of the last action in the place of the imagined one."""
        if self._last and (old := self._predictions.get(self._last)) and old.confidence >= 0:
            real = old.estimate._replace(rejected=0.0, done=0.0, won=0.0)
            self._predictions[self._last] = old._replace(
                history=history, estimate=real, confidence=1.0
            )

    def _follow(self, history: History, win: Node) -> Response:
        first, *rest = path = win.path()
        self._plan = {
            a.prediction.history.tokens: b.action for a, b in zip(path, rest, strict=False)
        }
        return first.action

    def _best_guess(self, history: History, tree: Tree) -> Response:
        """With no win in sight, takes the first step that is likely, accepted and of value."""

        def score(node: Node) -> float:
            wasted = self._is_vetoed(node.prediction) + self._repeats(history, node.action)
            return node.log_prob + self._log_value(node) - _WASTED * wasted

        return max((node for node in tree.nodes if not node.parent), key=score).action

    def _imagined(self, history: History, action: Response) -> Tokens | None:
        prediction = self._predictions.get((history.tokens, action.action))
        return prediction.observation if prediction else None

    def _repeats(self, history: History, action: Response) -> int:
        return self._tried[history.tokens, action.action]

    def _log_value(self, node: Node) -> float:
        return self.settings.value_weight * math.log(
            max(node.prediction.estimate.value, _LEAST_VALUE)
        )

    def _outline(self, tree: Tree) -> list[Record]:
        """The winning path and the first other steps, each after its parent, for people to read."""
        plan = {id(node) for node in tree.win.path()} if tree.win else set()
        shown = [
            n for i, n in enumerate(tree.nodes) if id(n) in plan or i < _SHOWN_NODES - len(plan)
        ]
        places = {id(node): i for i, node in enumerate(shown)}
        return [
            {
                "parent": places.get(id(node.parent)),
                "action": node.action.action,
                "imagined": self.world_model.decode(node.prediction.observation),
                "confidence": round(max(node.prediction.confidence, 0), 3),
                **{name: round(x, 3) for name, x in node.prediction.estimate._asdict().items()},
                "planned": id(node) in plan,
            }
            for node in shown
        ]
