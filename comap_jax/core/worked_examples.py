"""Worked examples: which demonstrations an agent is shown for a task, and in what form."""

import difflib
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from comap_jax.data.episodes import Episode, Step
from comap_jax.data.prompt_builder import PromptBuilder
from comap_jax.data.tokens import Tokens
from comap_jax.inference.requests import Act, AskExpert, Program

_EXAMPLE = "An example:\n"
_GOAL = re.compile(r"\b(?:task is to|(?:task|goal|instruction|request):)\W*(.+)", re.IGNORECASE)


class WorkedExample(NamedTuple):
    """A demonstration, written as chat turns."""

    episode: Episode
    tokens: Tokens
    """They start and end within a user's turn. There are none if not even one step is left."""
    whole: bool


def words(text: str) -> list[str]:
    """Returns a text's words, in lower case."""
    return re.findall(r"\w+", text.lower())


def goal(initial_observation: str) -> str:
    """The rest of the line that states the task, or else the whole first observation."""
    match = _GOAL.search(initial_observation.replace("[SEP]", "\n"))
    return match[1] if match else initial_observation


def goal_words(initial_observation: str) -> list[str]:
    """Returns the words of a task's goal."""
    return words(goal(initial_observation))


def nearest(
    pool: Sequence[WorkedExample], initial_observation: str, count: int
) -> list[WorkedExample]:
    """Returns won examples first, and then whole ones: those whose goals read most like this."""
    goal = goal_words(initial_observation)

    def rank(example: WorkedExample) -> tuple[bool, bool, float, int]:
        episode = example.episode
        likeness = difflib.SequenceMatcher(None, goal, goal_words(episode.initial_observation))
        return not episode.success, not example.whole, -likeness.ratio(), len(episode.steps)

    return sorted(pool, key=rank)[:count]


def as_turns(prompts: PromptBuilder, episode: Episode, limit: int) -> WorkedExample:
    """Writes an episode as chat turns, up to its first random step or the last turn that fits."""
    chat = prompts.chat
    end = chat.encode("\n\n")
    heading = chat.encode(_EXAMPLE + prompts.shown(episode.initial_observation))
    turns = [
        chat.to_agent
        + prompts.encode_action(step.action, step.thought).tokens
        + chat.to_user
        + prompts.encode_observation(step.observation)
        for step in itertools.takewhile(lambda step: not step.random, episode.steps)
    ]
    fits = len(heading + end) + sum(map(len, turns)) <= limit
    heading = heading if fits else heading[: limit // 2]
    room = limit - len(heading + end)
    kept = sum(length <= room for length in itertools.accumulate(map(len, turns)))
    tokens = sum(turns[:kept], heading) + end if kept else ()
    return WorkedExample(episode, tokens, whole=fits and 0 < kept == len(episode.steps))


def by_expert(task: str, initial_observation: str, max_steps: int) -> Program[Episode]:
    """Plays one episode with the expert."""
    steps, reward = [], 0.0
    for _ in range(max_steps):
        action = yield AskExpert()
        outcome = yield Act(action)
        steps.append(Step(action, outcome.observation))
        reward += outcome.reward
        if outcome.done:
            break
    return Episode(task, outcome.success, reward, initial_observation, tuple(steps))
