"""How each benchmark's files name a task and state it."""

import contextlib
import difflib
import functools
import itertools
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

from comap_jax.data.importing.moves import BadRecord, excerpt
from comap_jax.data.importing.records import Keys, Record
from comap_jax.envs.alfworld import text as alfworld_text
from comap_jax.envs.base import Environment
from comap_jax.errors import EnvFault, UserError

UNLISTED = "unlisted"
"""Stands for the split of a task that can be played, but is in none under this config."""

_Key = TypeVar("_Key")

# ScienceWorld's task types, as ETO numbers them.
_ETO_TYPES = """
    boil change-the-state-of-matter-of freeze melt measure-melting-point-known-substance
    measure-melting-point-unknown-substance use-thermometer power-component
    power-component-renewable-vs-nonrenewable-energy test-conductivity
    test-conductivity-of-unknown-substances find-animal find-living-thing find-non-living-thing
    find-plant grow-fruit grow-plant chemistry-mix chemistry-mix-paint-secondary-color
    chemistry-mix-paint-tertiary-color lifespan-longest-lived
    lifespan-longest-lived-then-shortest-lived lifespan-shortest-lived identify-life-stages-1
    identify-life-stages-2 inclined-plane-determine-angle inclined-plane-friction-named-surfaces
    inclined-plane-friction-unnamed-surfaces mendelian-genetics-known-plant
    mendelian-genetics-unknown-plant
""".split()  # noqa: SIM905


class Format:
    """Any environment: a record names its task by `task_id`, or else by its whole opening."""

    def __init__(self, env: Environment) -> None:
        self.env = env
        self.splits = _grouped((task, split) for split in env.splits for task in env.tasks(split))
        """The splits that each task is in."""
        self._openings: dict[str, str] = {}
        self._index = functools.cache(self._tasks_by_statement)

    def split(self, task: str) -> str:
        """A training task that the benchmark has in a second split too is held out."""
        return min(self.splits.get(task, [UNLISTED]), key=lambda split: split == "train")

    def knows(self, task: str) -> bool:
        """Whether this is the id of a task, listed or not."""
        if task and task not in self.splits:
            try:
                return bool(self.opening(task))
            except UserError:
                return False
        return bool(task)

    def candidates(self, record: Record) -> list[str]:
        """Returns the tasks that the record may have been played on, the likeliest first."""
        task = record.keys.task_id
        if task and (self.knows(task) or not record.opening):
            return [task]
        return self.named(record.keys) or self.described(record.opening or "")

    def identify(self, record: Record) -> str:
        """Returns the task whose opening is nearest to the record's, with no action played.

        An id is believed if its task opens alike, and no held-out task opens more alike.
        """
        recorded = record.opening or ""

        def misfit(task: str) -> tuple[bool, bool, int]:
            opening = self.opening(task) or recorded
            differs = recorded.split() != opening.split()
            reworded = differs and self.words(recorded) != self.words(opening)
            return differs, reworded, self.distance(recorded, opening) if reworded else 0

        own = record.keys.task_id
        if self.knows(own) and not any(misfit(own)):
            return own
        held_out = self.held_out_like(record)
        if exact := [task for task in held_out if not any(misfit(task))]:
            return exact[0]
        tasks = [*self.candidates(record), *held_out]
        if not (alike := [task for task in tasks if self.same_task(recorded, self.opening(task))]):
            raise BadRecord(
                f"The record begins with {excerpt(recorded)}, "
                f"but task {excerpt(tasks[0])} with {excerpt(self.opening(tasks[0]))}."
            )
        return min(alike, key=misfit)

    def held_out_like(self, record: Record) -> Sequence[str]:
        """Returns the held-out tasks that state what the record does."""
        return self.search(self.statement(record.opening or ""), held_out=True)

    def named(self, keys: Keys) -> list[str]:
        return []

    def described(self, opening: str) -> list[str]:
        """Held-out tasks come first: a record that fits two alike must not reach training."""
        if not (statement := self.statement(opening)):
            raise BadRecord(f"It neither names nor states a task of {self.env.name}.")
        if not (tasks := self.search(statement, held_out=False)):
            stated = excerpt(self.quote(opening))
            raise BadRecord(f"It names no task of {self.env.name}, and none reads {stated}.")
        return sorted(tasks, key=lambda task: self.split(task) == "train")

    def statement(self, opening: str) -> Hashable:
        """Returns what the openings of one task have in common, or None if no task is stated."""
        return " ".join(sorted(self.words(opening))) or " ".join(opening.split()) or None

    def quote(self, opening: str) -> str:
        return opening

    def search(self, statement: Hashable, held_out: bool) -> Sequence[str]:
        """Returns the tasks with this statement, of all splits or of the held-out ones."""
        return self._index(held_out).get(statement, ()) if statement else ()

    def listed(self, held_out: bool) -> list[str]:
        return [task for task in self.splits if not held_out or self.split(task) != "train"]

    def same_task(self, recorded: str, opening: str) -> bool:
        theirs, ours = (f" {' '.join(self.words(text))} " for text in (recorded, opening))
        return theirs in ours or ours in theirs or not self.distance(recorded, opening)

    def distance(self, recorded: str, observation: str) -> int:
        """Counts the words that only one of two texts has. Lists may come in any order."""
        return self.surplus(recorded, observation) + self.surplus(observation, recorded)

    def surplus(self, text: str, other: str) -> int:
        return (Counter(self.words(text)) - Counter(self.words(other))).total()

    def words(self, observation: str) -> list[str]:
        return re.findall(r"\w+", self.env.condense(observation).lower())

    def respell(self, rejected: str) -> str:
        """An invalid action has to stay one, so it is not tidied as the others are."""
        return rejected

    def opening(self, task: str) -> str:
        """Empty for a task that twice fails to start while another does. An outage is raised."""
        for _ in range(2):
            if task not in self._openings:
                with contextlib.suppress(EnvFault):
                    self._openings[task] = self._start(task)
        if task not in self._openings:
            started = (other for other, text in list(self._openings.items()) if text)
            untried = (t for t in self.splits if t != task and t not in self._openings)
            self._start(next(itertools.chain(started, untried), task))
        return self._openings.setdefault(task, "")

    def _start(self, task: str) -> str:
        with contextlib.closing(self.env.start(task)) as game:
            return game.observation

    def _tasks_by_statement(self, held_out: bool) -> dict[Hashable, list[str]]:
        return _grouped((self.statement(self.opening(t)), t) for t in self.listed(held_out))


class _Stated(Format):
    """A benchmark whose openings state the task in a known form, by which it can be found."""

    pattern: re.Pattern[str]

    def statement(self, opening: str) -> Hashable:
        return " ".join(self.quote(opening).lower().split()) or None

    def quote(self, opening: str) -> str:
        """Instructions may give examples before the task."""
        return ["", *self.pattern.findall(opening)][-1]

    def same_task(self, recorded: str, opening: str) -> bool:
        if statement := self.statement(opening):
            return self.statement(recorded) == statement
        return super().same_task(recorded, opening)


class Alfworld(_Stated):
    """The format of ALFWorld records, which name a game by its trial's folder, or by its goal."""

    pattern = re.compile(r"Your task is to: (.*)")
    _TRIAL = re.compile(r"(?<![a-z_])([a-z_]+-[^/\\]{1,255}?)[/\\_](trial_[^/\\]+)")
    _PUT = re.compile(r"put \w+ \d+ in/on \w+ \d+|move \w+ \d+ to \w+ \d+")
    _MOVED = re.compile(r"\AYou move (the \w+ \d+) to ")

    def named(self, keys: Keys) -> list[str]:
        """ETO has a path under its own root. AgentTraj joins the last two folders with `_`."""
        if not (match := self._TRIAL.search(keys.game_file or str(keys.item_id))):
            return []
        if (trial := "/".join(match.groups())) not in self._trials:
            raise BadRecord(f"Its game {trial!r} is not among those of the data folder.")
        return self._trials[trial]

    def statement(self, opening: str) -> Hashable:
        """Each goal has two wordings, and a game takes one at random when it is generated."""
        sentence = super().statement(opening)
        with contextlib.suppress(UserError):
            return alfworld_text.language(("move", "to")).read_goal(str(sentence))
        return sentence

    def words(self, observation: str) -> list[str]:
        return super().words(self._MOVED.sub(r"You put \1 in/on ", observation))

    def respell(self, rejected: str) -> str:
        return self.env.command(rejected) if self._PUT.fullmatch(rejected) else rejected

    @functools.cached_property
    def _trials(self) -> dict[str, list[str]]:
        return _grouped((task.partition("/")[2], task) for task in self.splits)


class WebShop(_Stated):
    """The format of WebShop records, which name a goal by its position, or by its instruction."""

    # The price limit is left out: the benchmark draws it anew in every process.
    pattern = re.compile(
        r"Instruction:\s*+(?:\[SEP\]\s*+)?(.*?\S)(?:\s*, and price lower than [\d.]+ dollars)?"
        r"\s*(?:\[SEP\]|$)",
        re.MULTILINE,
    )

    def named(self, keys: Keys) -> list[str]:
        """Both ETO and AgentTraj give the goal's position."""
        match = re.fullmatch(r"(?:webshop_)?([0-9]{1,9})", str(keys.item_id or keys.id))
        return [str(int(match[1]))] if match else []


class ScienceWorld(_Stated):
    """The format of ScienceWorld records, with ETO's and AgentTraj's numbering of the tasks."""

    pattern = re.compile(r"Your task is to .*")
    _TYPES_SEARCHED = 3

    def named(self, keys: Keys) -> list[str]:
        eto = re.fullmatch(r"([0-9]{1,2})_([0-9]{1,9})", str(keys.id))
        if eto and int(eto[1]) < len(_ETO_TYPES):
            return [f"{_ETO_TYPES[int(eto[1])]}/{int(eto[2])}"]
        if agentgym := re.fullmatch(r"sciworld_([0-9]{1,9})", str(keys.item_id)):
            index = int(agentgym[1])
            return list(dict.fromkeys(t[index] for t in self._agentgym if index < len(t)))
        return []

    def search(self, statement: Hashable, held_out: bool) -> Sequence[str]:
        """Loading every variation would take minutes, so only the nearest types are tried."""
        types = _grouped((self.type_of(task), task) for task in self.listed(held_out)).values()

        def likeness(tasks: list[str]) -> float:
            sample = str(self.statement(self.opening(tasks[0])))
            return difflib.SequenceMatcher(None, str(statement).split(), sample.split()).ratio()

        for tasks in sorted(types, key=likeness, reverse=True)[: self._TYPES_SEARCHED]:
            if found := [t for t in tasks if self.statement(self.opening(t)) == statement]:
                return found
        return []

    def type_of(self, task: str) -> str:
        return task.partition("/")[0]

    @functools.cached_property
    def _agentgym(self) -> tuple[list[str], list[str]]:
        """AgentTraj's numbers skip one type of task, which the server's numbers count."""
        from comap_jax.envs.agentgym.scienceworld import TASKS  # Its HTTP stack is slow to import.

        served = list(map(str, TASKS))
        return [task for task in served if "point-unknown-substance" not in task], served


class ServedAlfworld(Alfworld):
    """The format of ALFWorld records, matched against the games of an AgentGym server."""

    def named(self, keys: Keys) -> list[str]:
        """A game that the server does not name is found by its goal."""
        with contextlib.suppress(BadRecord):
            return super().named(keys)
        return []

    @functools.cached_property
    def _trials(self) -> dict[str, list[str]]:
        """An AgentGym server names a game only once it is started."""
        name_of = self.env.name_of  # type: ignore[attr-defined]
        return _grouped((name_of(task), task) for task in self.splits if self.opening(task))


class ServedScienceWorld(ScienceWorld):
    """On an AgentGym server, a task is its index."""

    def named(self, keys: Keys) -> list[str]:
        return [self._indices[task] for task in super().named(keys) if task in self._indices]

    def type_of(self, task: str) -> str:
        _, served = self._agentgym
        return super().type_of(served[int(task)]) if int(task) < len(served) else ""

    @functools.cached_property
    def _indices(self) -> dict[str, str]:
        _, served = self._agentgym
        return {task: str(index) for index, task in enumerate(served)}


def format_of(env: Environment) -> Format:
    known: dict[str, type[Format]] = {
        "alfworld": Alfworld,
        "scienceworld": ScienceWorld,
        "webshop": WebShop,
        "agentgym/alfworld": ServedAlfworld,
        "agentgym/scienceworld": ServedScienceWorld,
        "agentgym/webshop": WebShop,
    }
    return known.get(env.name, Format)(env)


def _grouped(pairs: Iterable[tuple[_Key, str]]) -> dict[_Key, list[str]]:
    groups: dict[_Key, list[str]] = {}
    for key, task in pairs:
        groups.setdefault(key, []).append(task)
    return groups
