"""`--mode=play`: one task on the terminal, played by a run's agent or by you. It writes nothing."""

import contextlib
import difflib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ml_collections import ConfigDict

from comap_jax.config import resolve
from comap_jax.data.episodes import Step
from comap_jax.data.tasks import fixed_subset
from comap_jax.data.transcript import Transcript, as_shown
from comap_jax.envs import Environment, Game
from comap_jax.errors import UserError
from comap_jax.evaluation.screen import Screen
from comap_jax.modes import inputs, process
from comap_jax.workdir import Workdir

if TYPE_CHECKING:
    from comap_jax.methods.comap.trained import TrainedAgent

_HELP = "Type an action. An empty line lets the agent act, ? lists the actions, and Ctrl-D ends."


def run(config: ConfigDict, workdir: Workdir, task: str | None, manual: bool) -> None:
    stage, config = inputs.finished_stage(workdir), resolve(config, {"eval.controls": False})
    if manual:
        inputs.require_comap(config, "--manual")
    with contextlib.closing(inputs.open_env(config, () if task else config.eval.splits[:1])) as env:
        inputs.check_unchanged(workdir, inputs.fingerprints(config, env, training=False))
        split, task = _find(env, config, task)
        process.prepare(config)
        from comap_jax.methods.comap.stages import Comap
        from comap_jax.modes import runner

        method, state = runner.reopen(config, env, workdir, stage)
        screen = Screen(lambda text: as_shown(env, config.prompt, text))
        title = f"Task {task}, with {config.method.name} after {stage}"
        if isinstance(method, Comap):
            with contextlib.closing(env.start(task)) as game:
                screen.begin(title, game.observation, _HELP if manual else "")
                agent, limit = runner.by_hand(method, state), method.harness.max_steps
                typed = _typed(method.transcript, game, screen) if manual else None
                _play(agent, game, limit, screen, typed, reflects=stage != "warm_start")
        else:  # Other methods have no single step to call, so their episode is shown afterwards.
            _, (episode,) = method.evaluate(state, split, [task])
            screen.begin(title, episode.initial_observation)
            for step in episode.steps:
                screen.step(step)
            screen.end(episode.success, episode.reward)


def _find(env: Environment, config: ConfigDict, task: str | None) -> tuple[str, str]:
    """Returns a split and one of its tasks."""
    first = config.eval.splits[0]
    if task is None:
        return first, fixed_subset(env.tasks(first), config.eval.max_episodes)[0]
    for split in env.splits:
        if task in env.tasks(split):
            return split, task
    known = env.tasks(first)
    (nearest,) = difflib.get_close_matches(task, known[:1000], n=1, cutoff=0)
    raise UserError(f"{env.name} has no task {task!r}. Its ids are like {nearest!r}.")


def _play(
    agent: "TrainedAgent",
    game: Game,
    limit: int,
    screen: Screen,
    typed: Iterator[str] | None,
    reflects: bool,
) -> None:
    agent.reset(game.observation)
    reward = 0.0
    for _ in range(limit):
        if (action := next(typed, None) if typed else "") is None:
            return
        if action or not reflects:
            action = action or agent.draft()
            imagined, outcome = agent.imagine(action), game.step(action)
            agent.observe(outcome.observation, action)
            screen.step(Step(action, outcome.observation, imagined=imagined))
        else:
            outcome = game.step(agent.act())
            screen.step(agent.observe(outcome.observation))
        reward += outcome.reward
        if outcome.done:
            break
    screen.end(outcome.success, reward)


def _typed(transcript: Transcript, game: Game, screen: Screen) -> Iterator[str]:
    """Yields each typed action as the game spells it, or an empty one, until the input ends."""
    env = transcript.env
    with contextlib.suppress(EOFError):
        while True:
            if (line := input("> ").strip()) == "?":
                actions = game.admissible_actions() if env.lists_actions else [env.instruction]
                screen.say("\n".join(actions))
                continue
            try:
                yield line and transcript.say(env.command(line)).action
            except UserError as too_long:
                screen.say(str(too_long))
