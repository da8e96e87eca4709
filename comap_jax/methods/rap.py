"""Reasoning via planning (arXiv 2305.14992)."""

import collections
import dataclasses
import math
import statistics
from collections.abc import Set

import numpy as np

from comap_jax.core import (
    POLICY,
    Agent,
    Decision,
    Generate,
    History,
    ImaginingMethod,
    NonNegativeFloat,
    PositiveFraction,
    PositiveInt,
    Program,
    Response,
    Section,
    Sections,
    Tokens,
)
from comap_jax.core.agent import DRAFTS
from comap_jax.core.worked_examples import goal_words, words

_JUDGE = "\n\nGive no command now. Was that last step a useful one for the task? Answer Yes or No."
_YES, _NO = "Yes", "No"
_ANSWER_TOKENS = 8
_SHORTEST_GOAL_WORD = 4


@dataclasses.dataclass
class Node:
    """An imagined history, with the step that led to it."""

    history: History
    reply: Response = Response((), "")  # noqa: RUF009
    imagined: Tokens = ()
    reward: float = 0.0
    heuristic: float = 0.0
    """The reward without its term for the action's likelihood."""
    visits: int = 0
    value: float = 0.0
    """The mean return from this step on."""
    children: list["Node"] | None = None


class RapConfig(Section):
    """The size of the tree search, its sampling, and the weights of its rewards."""

    simulations: PositiveInt = 32  #: Paths searched before each step
    depth: PositiveInt = 6  #: Imagined steps in a path
    actions: PositiveInt = 8  #: Different actions wanted at a node
    samples: PositiveInt = 32  #: Most samples drawn to find them
    temperature: NonNegativeFloat = 0.8  #: Temperature of actions and states in the search
    top_p: PositiveFraction = 0.95  #: Top-p of actions and states in the search
    exploration: NonNegativeFloat = 1.4  #: The constant of UCT
    discount: PositiveFraction = 1.0  #: Discount per imagined step
    likelihood_weight: NonNegativeFloat = 0.2  #: Reward for an action's mean log-probability
    judge_weight: NonNegativeFloat = 0.6  #: Reward for the probability that a step is called useful
    overlap_weight: NonNegativeFloat = 0.2  #: Reward for the goal's words in the imagined state
    votes: PositiveInt = 3  #: On a server, sampled answers that stand for that probability


class Rap(ImaginingMethod):
    """Before each step, a frozen policy runs a Monte Carlo tree search over imagined states."""

    sections: Sections = {"rap": RapConfig}

    def extra_context_tokens(self) -> int:
        return len(self.harness.chat.encode(_JUDGE)) + _ANSWER_TOKENS

    def agent(self, initial_observation: str) -> Agent:
        policy, config = self.few_shot_policy(initial_observation), self.config
        goal = {w for w in goal_words(initial_observation) if len(w) >= _SHORTEST_GOAL_WORD}
        world_model, is_served = self.world_model(policy), bool(config.model.url)
        return RapAgent(policy, world_model, settings=config.rap, goal=goal, is_served=is_served)


@dataclasses.dataclass(kw_only=True)
class RapAgent(Agent):
    """An agent that picks each action by Monte Carlo tree search over imagined states."""

    settings: RapConfig
    goal: Set[str]
    is_served: bool

    def act(self, history: History) -> Program[Decision]:
        settings, root = self.settings, Node(history)
        for _ in range(settings.simulations):
            node, path = root, []
            for _ in range(settings.depth):
                if node.children is None:
                    node.children = yield from self.expand(node.history)
                if not node.children:
                    break
                path.append(node := _select(node, settings.exploration))
            root.visits += 1
            _back_up(path, settings.discount)

        if not root.children:
            return (yield from super().act(history))
        best = max(root.children, key=lambda child: (child.visits, child.value))
        return Decision(best.reply, best.reply, best.imagined)

    def expand(self, history: History) -> Program[list[Node]]:
        settings, children = self.settings, []
        assert self.world_model
        for reply, log_prob in (yield from self.propose(history)):
            state = yield from self.world_model.predict(
                history, reply, settings.temperature, settings.top_p
            )
            imagined = self.prompts.chat.decode(state)
            after = self.prompts.extend(history, reply.tokens, imagined)
            overlap = sum(word in imagined.lower() for word in self.goal) / max(len(self.goal), 1)
            useful = yield from self.judge(after)
            heuristic = settings.judge_weight * useful + settings.overlap_weight * overlap
            reward = settings.likelihood_weight * log_prob + heuristic
            children.append(Node(after, reply, state, reward, heuristic))
        return children

    def propose(self, history: History) -> Program[list[tuple[Response, float]]]:
        """Samples different actions, each with the mean log-probability of its tokens.

        A server gives none, so there an action's share of the samples is its probability.
        """
        settings, limit = self.settings, self.prompts.settings.max_action_tokens
        prompt, sampling = self.policy.prompt(history), (settings.temperature, settings.top_p)
        request = Generate(POLICY, prompt, limit, *sampling, purpose=DRAFTS)
        first: dict[str, tuple[Response, tuple[float, ...]]] = {}
        counts: collections.Counter[str] = collections.Counter()
        while len(first) < settings.actions and counts.total() < settings.samples:
            reply = yield request
            said = self.prompts.parse(reply.tokens)
            counts[said.action] += 1
            if said.action:
                first.setdefault(said.action, (said, reply.log_probs))

        def mean_log_prob(said: Response, log_probs: tuple[float, ...]) -> float:
            action = self.prompts.action_slice(said.tokens)
            if self.is_served:
                return math.log(counts[said.action] / counts.total()) / len(said.tokens[action])
            return statistics.fmean(log_probs[action])

        return [(said, mean_log_prob(said, log_probs)) for said, log_probs in first.values()]

    def judge(self, history: History) -> Program[float]:
        """The probability of a yes to the last step. A server scores no answer, so it votes."""
        chat = self.prompts.chat
        prompt = self.policy.prompt(history, chat.encode(_JUDGE))
        if self.is_served:
            votes = []
            for _ in range(self.settings.votes):
                reply = yield Generate(POLICY, prompt, _ANSWER_TOKENS, temperature=1.0)
                votes.append(_says_yes(chat.decode(reply.tokens)))
            return statistics.fmean(votes)
        scores: list[float] = []
        for answer in chat.encode(_YES), chat.encode(_NO):
            scored = yield Generate(POLICY, prompt, len(answer), forced=answer)
            scores.append(math.fsum(scored.log_probs))
        yes, no = scores
        return math.exp(yes - np.logaddexp(yes, no))


def _says_yes(reply: str) -> bool:
    """By its first yes or no, wherever that is: a model may write "Action: Yes"."""
    return next((word for word in words(reply) if word in ("yes", "no")), None) == "yes"


def _select(node: Node, exploration: float) -> Node:
    """The most promising new child, or else by UCT. So a path is greedy once it leaves the tree."""
    assert node.children
    if new := [child for child in node.children if not child.visits]:
        return max(new, key=lambda child: child.heuristic)
    spread = exploration * math.sqrt(math.log(node.visits + 1))
    return max(node.children, key=lambda child: child.value + spread / math.sqrt(child.visits))


def _back_up(path: list[Node], discount: float) -> None:
    onward = 0.0
    for node in reversed(path):
        onward = node.reward + discount * onward
        node.visits += 1
        node.value += (onward - node.value) / node.visits
