"""One task being played, and its score."""

import copy
from collections.abc import Callable, Sequence
from typing import TypeVar

from comap_jax.envs.base import Game, Outcome
from comap_jax.envs.scienceworld import text
from comap_jax.envs.scienceworld.expert import Expert
from comap_jax.envs.scienceworld.gold import GoldPaths
from comap_jax.envs.scienceworld.pool import Diverged, Pool
from comap_jax.envs.scienceworld.tasks import Task
from comap_jax.errors import EnvFault

T = TypeVar("T")

_WAITS = 20  # How far the expert looks ahead, once its path is used up.


class ScienceWorldGame(Game):
    """Rewards add up to the best score of any step, from 0 to 1. A failure takes nothing away.

    It holds no simulator, so a fork costs nothing until it tries something new. A game in which
    the expert was asked and obeyed ends where it has nothing more to show, so that nobody imitates
    its waiting. An agent that never asks is not affected.
    """

    def __init__(self, task: Task, pool: Pool, gold: GoldPaths, step_limit: int | None) -> None:
        self._task, self._pool, self._gold, self._step_limit = task, pool, gold, step_limit
        self._position = pool.start(task)
        self.observation = self._opening = self._position.reply.observation
        self._played: tuple[tuple[str, str], ...] = ()
        self._earned = 0.0
        self._advice: str | None = None
        self._is_fork = self._diverged = False

    def step(self, action: str) -> Outcome:
        if text.resets(action):
            reply = self._position.reply._replace(observation=text.UNPARSED)
        else:
            self._position, reply = self._ask(self._pool.step, action)
        self.observation = reply.observation
        self._played += ((action, reply.observation),)
        reward = max(0.0, reply.score / 100 - self._earned)
        self._earned = max(self._earned, reply.score / 100)
        out_of_steps = self._step_limit is not None and len(self._played) >= self._step_limit
        obeyed, self._advice = action == self._advice, None
        done = reply.is_final or out_of_steps or (obeyed and self._expert_gives_up())
        is_cut = done and not reply.is_final
        return Outcome(reply.observation, reward, done, reply.score >= 100, is_cut)

    def fork(self) -> "ScienceWorldGame":
        fork = copy.copy(self)
        fork._is_fork = True
        return fork

    def admissible_actions(self) -> list[str]:
        actions = self._ask(self._pool.valid_actions)
        return sorted({action for action in actions if not text.resets(action)})

    def expert_action(self) -> str:
        if not (self._is_fork or self._gold.path(self._task)):
            raise EnvFault(f"The expert has no first step for {self._task}.")
        self._advice = self._expert().action()
        return self._advice

    def play_while_sound(self, actions: Sequence[str]) -> int:
        """Returns how many come before the expert's path is used up, or its own action fails."""
        expert = self._expert()
        for count, action in enumerate(actions):
            if expert.is_lost:
                return count
            is_its_own = action == expert.action()
            expert.see(action, self.step(action).observation)
            if is_its_own and self._position.reply.score < 0:
                return count
        return len(actions)

    def _expert_gives_up(self) -> bool:
        """Whether its path is used up, and waiting does not win either."""
        if not self._expert().is_lost:
            return False
        fork = self.fork()
        for _ in range(_WAITS):
            if (outcome := fork.step("wait1")).done:
                break
        return not outcome.success

    def _expert(self) -> Expert:
        any_target = self._task.name.startswith("find-")
        expert = Expert(self._gold.path(self._task), self._opening, any_target)
        for action, observation in self._played:
            expert.see(action, observation)
        return expert

    def _ask(self, question: Callable[..., T], *arguments: str) -> T:
        """A fork plays on from wherever its replay ended. An episode's own game must not."""
        try:
            return question(self._position, *arguments)
        except Diverged as error:
            if not self._is_fork:
                raise
            if not self._diverged:
                self._pool.count("diverged_forks")
            self._position, self._diverged = error.position, True
            return question(self._position, *arguments)
