"""The self-evolving harness (arXiv 2609.38372) and Evo²'s tree (arXiv 2610.13025).

Both papers run code that a model wrote. Here a harness is a typed document, and nothing is run.
"""

import dataclasses
import itertools
import random
import re
from collections.abc import Mapping, Sequence

import msgspec

from comap_jax.core import (
    Agent,
    Decision,
    Episode,
    History,
    NonNegativeInt,
    PositiveInt,
    Program,
    Record,
    Section,
    Sections,
    metrics,
)
from comap_jax.core.skills import EDIT_FORM, EditingMethod, Trial, Unreadable

_ROOT_SHARE, _EPSILON = 0.2, 0.05
_SETTING = re.compile(r"(\w+) ?= ?(.*)")
_LEGEND = f"""A line `name = value` is a setting: instruction (text that is repeated at each \
step), examples (how many are shown), history (steps recalled), observation (tokens of each), \
think and review (true or false). Any other line is a note. {EDIT_FORM}"""
_PROPOSE = f"This document set up the agent in these episodes. Edit it to win more. {_LEGEND}"
_REFLECT = f"These episodes followed the latest edits. Revise those, or keep them. {_LEGEND}"
_THINK = "\n\nGive no command yet. Say briefly what you know, and what to do next."
_THOUGHT = "\n\nYour thought: "
_REVIEW = "\n\nGive this command if it is valid and useful, or else a better one: "


class HarnessSearchConfig(Section):
    """The kind of search, and its edit budget."""

    tree: bool = False  #: Search Evo²'s tree; else accept every edit
    edits: PositiveInt = 6  #: Edits in a round; without the tree they fall to one


class Setup(msgspec.Struct, forbid_unknown_fields=True):
    """All that a document can set. None leaves the config's limit, which no value can raise."""

    instruction: str = ""
    examples: NonNegativeInt | None = None
    history: PositiveInt | None = None
    observation: PositiveInt | None = None
    think: bool = False
    review: bool = False


def read_setup(lines: Sequence[str]) -> tuple[Setup, str]:
    """Returns a document's settings and its notes. Of two values, the later one counts."""
    settings = {found[1]: found[2] for line in lines if (found := _SETTING.fullmatch(line))}
    try:
        setup = msgspec.convert(settings, Setup, strict=False)
    except msgspec.ValidationError as error:
        raise Unreadable(f"A setting is wrong: {error}") from None
    return setup, "\n".join(line for line in lines if not _SETTING.fullmatch(line))


def draw_parent(nodes: Sequence[Record], rng: random.Random) -> int:
    """The root has a fixed share. The others weigh more the further they are from half won."""
    if len(nodes) == 1 or rng.random() < _ROOT_SHARE:
        return 0
    weights = [_EPSILON + abs((node["success"] or 0) - 0.5) for node in nodes[1:]]
    return rng.choices(range(1, len(nodes)), weights)[0]


@dataclasses.dataclass(kw_only=True)
class SetUpAgent(Agent):
    """An agent that follows a `Setup`."""

    setup: Setup

    def act(self, history: History) -> Program[Decision]:
        policy, chat, setup = self.policy, self.prompts.chat, self.setup
        history, limit = self._view(history), self.prompts.settings.max_reflection_tokens
        note = chat.encode(setup.instruction and f"\n\n{setup.instruction}")
        if setup.think:
            reply = yield policy.request(policy.prompt(history, note + chat.encode(_THINK)), limit)
            note += chat.encode(_THOUGHT) + reply.tokens[:limit]
        draft = yield from policy.respond(policy.prompt(history, note))
        if not setup.review:
            return Decision(draft)
        note += chat.encode(_REVIEW) + draft.tokens
        again = yield from policy.respond(policy.prompt(history, note))
        return Decision(again if again.action else draft, draft)

    def _view(self, history: History) -> History:
        """The task always stays, with the latest turns and the start of their observations."""
        chat, setup, parts = self.prompts.chat, self.setup, [history.tokens[: history.turns[0]]]
        for start, end in list(itertools.pairwise(history.turns))[-(setup.history or 0) :]:
            turn = history.tokens[start : end - len(chat.to_agent)]
            seen = turn.index(chat.to_user[0]) + len(chat.to_user)
            parts.append(turn[:seen] + turn[seen:][: setup.observation] + chat.to_agent)
        return History(sum(parts, ()), tuple(itertools.accumulate(map(len, parts))))


class HarnessSearch(EditingMethod):
    """Versions of the document form a chain that no score checks, or else a tree."""

    sections: Sections = {"harness_search": HarnessSearchConfig}
    ablations = "no_reflector", "no_crossover"
    questions = _PROPOSE, _REFLECT

    def note_room(self) -> int:
        limits, fixed = self.config.prompt, self.size("\n\n", _THINK, _THOUGHT, _REVIEW)
        return fixed + limits.max_reflection_tokens + limits.max_action_tokens

    def first_memory(self) -> Record:
        limits = {"examples": self.config.prompting.examples, "history": self.harness.max_steps}
        limits["observation"] = self.config.prompt.max_observation_tokens
        lines = [f"{name} = {value}" for name, value in limits.items()]
        root = {"lines": lines, "edits": [], "path": [0], "success": None, "gain": 0.0}
        return {"lines": lines, "versions": [root]}

    def check(self, lines: Sequence[str]) -> None:
        setup, notes = read_setup(lines)
        super().check([notes, setup.instruction])

    def agent_of(self, lines: Sequence[str], observation: str) -> Agent:
        setup, notes = read_setup(lines)
        return SetUpAgent(self.advised(observation, notes, setup.examples), setup=setup)

    def learn(self, number: int) -> None:
        s, nodes = self.config.harness_search, self.memory["versions"]
        rng = random.Random(self.harness.seed("parent"))
        parent = nodes[draw_parent(nodes, rng) if s.tree else -1]
        shown = self.play_with("episodes", parent["lines"], self.batch(number))
        parent["success"] = metrics.mean(e.success for e in shown) or 0.0
        if s.tree:
            before = self._best(nodes)["gain"]
            self._branch(parent, shown)
            kept = self._best(nodes)
            self.log_batch(shown, own_gain=kept["gain"] - before)
        else:
            budget = round(s.edits - (s.edits - 1) * number / max(self.config.skills.rounds - 1, 1))
            earlier = {"Earlier edits": self._history()}
            self._add(parent, self.edit(_PROPOSE, parent["lines"], budget, earlier, shown))
            kept = nodes[-1]
            self.log_batch(shown, budget=budget)
        self.memory["lines"] = kept["lines"]

    def chapters(self) -> Mapping[str, str]:
        return {"Harness": "\n".join(self.memory["lines"]), "Versions": self._history()}

    def _branch(self, parent: Record, shown: Sequence[Episode]) -> None:
        """Adds a child of the parent, and a child of that one if the reflector revises it."""
        budget, path, material = self.config.harness_search.edits, parent["path"], {}
        others = [
            node
            for node in self.memory["versions"]
            if node["path"][-1] not in path and path[-1] not in node["path"]
        ]
        if others and not self.has("no_crossover"):
            material["Another branch, to borrow from"] = "\n".join(self._best(others)["lines"])
        trial = self.edit(_PROPOSE, parent["lines"], budget, material, shown, shown)
        if (child := self._add(parent, trial)) and trial and not self.has("no_reflector"):
            outcome = {f"These edits moved success by {trial.gain:+.0%}": "\n".join(trial.edits)}
            played = trial.episodes
            self._add(child, self.edit(_REFLECT, trial.lines, budget, outcome, played, played))

    def _add(self, parent: Record, trial: Trial | None) -> Record | None:
        """A version's `gain` is the sum of the paired gains on its path from the root."""
        if not (trial and trial.edits):
            return None
        nodes = self.memory["versions"]
        node = {"lines": trial.lines, "edits": trial.edits, "path": [*parent["path"], len(nodes)]}
        success = metrics.mean(e.success for e in trial.episodes)
        nodes.append(node | {"success": success, "gain": round(parent["gain"] + trial.gain, 9)})
        return nodes[-1]

    def _best(self, nodes: Sequence[Record]) -> Record:
        """A tie goes to the oldest."""
        return max(nodes, key=lambda node: node["gain"])

    def _history(self) -> str:
        return "\n".join(
            f"{'.'.join(map(str, node['path']))}: {'; '.join(node['edits']) or 'the start'}"
            + ("" if node["success"] is None else f" (won {node['success']:.0%})")
            for node in self.memory["versions"]
        )
