"""`--mode=play`: one task on the terminal, played by a run's agent or by you. It writes nothing."""

import contextlib
import dataclasses
import difflib
from collections.abc import Iterator

from comap_jax.data.prompt_builder import PromptBuilder
from comap_jax.data.tasks import fixed_subset
from comap_jax.envs import Environment, Game
from comap_jax.errors import UserError
from comap_jax.evaluation.screen import Screen
from comap_jax.runner import inputs, loop, process
from comap_jax.runner.interactive import InteractiveAgent
from comap_jax.schema import Config
from comap_jax.workdir import Workdir

_HELP = "Type an action. An empty line lets the agent act, ? lists the actions, and Ctrl-D ends."


def run(
    config: Config, workdir: Workdir, task: str | None, manual: bool, stage: str | None
) -> None:
    stage = workdir.chosen_stage(stage)
    with contextlib.ExitStack() as resources:
        env = inputs.open_env(config, () if task else config.eval.splits[:1])
        resources.callback(env.close)
        inputs.check_unchanged(workdir, inputs.fingerprints(config, env, training=False))
        task = _find(env, config, task)
        process.prepare(config)
        method, params = loop.reopen(config, env, workdir, stage)
        agent, screen = InteractiveAgent(method, params, resources), Screen(method.prompts.shown)
        game = resources.enter_context(contextlib.closing(env.start(task)))
        title = f"Task {task}, with {config.method.name} after {stage}"
        screen.begin(title, game.observation, _HELP if manual else "")
        typed = _typed(method.prompts, game, screen) if manual else None
        _play(agent, game, method.harness.max_steps, screen, typed)


def _find(env: Environment, config: Config, task: str | None) -> str:
    first = config.eval.splits[0]
    if task is None:
        return fixed_subset(env.tasks(first), config.eval.max_episodes, env.trial_mark)[0]
    if any(task in env.tasks(split) for split in env.splits):
        return task
    known = env.tasks(first)
    (nearest,) = difflib.get_close_matches(task, known[:1000], n=1, cutoff=0)
    raise UserError(f"{env.name} has no task {task!r}. Its ids are like {nearest!r}.")


def _play(
    agent: InteractiveAgent, game: Game, limit: int, screen: Screen, typed: Iterator[str] | None
) -> None:
    """Shows what the world model expects, also of an action for which the agent did not ask it."""
    agent.reset(game.observation)
    reward = 0.0
    for _ in range(limit):
        if (action := next(typed, None) if typed else "") is None:
            return
        action, before = action or agent.act(), agent.fork()
        outcome = game.step(action)
        step = agent.observe(outcome.observation, action)
        if step.imagined is None and step.draft is None and before.can_imagine:
            step = dataclasses.replace(step, imagined=before.imagine(action))
        screen.step(step)
        reward += outcome.reward
        if outcome.done:
            break
    screen.end(outcome.success, reward)


def _typed(prompts: PromptBuilder, game: Game, screen: Screen) -> Iterator[str]:
    """Yields each typed action as the game spells it, or an empty one, until the input ends."""
    env = prompts.env
    with contextlib.suppress(EOFError):
        while True:
            if (line := input("> ").strip()) == "?":
                actions = game.admissible_actions() if env.lists_actions else [env.instruction]
                screen.say("\n".join(actions))
                continue
            try:
                yield line and prompts.encode_action(env.command(line)).action
            except UserError as too_long:
                screen.say(str(too_long))
