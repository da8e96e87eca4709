"""Plays a record's actions again, for the true observations and outcome."""

import contextlib
import dataclasses
import math
from typing import NamedTuple

from comap_jax.data.episodes import Episode, Step
from comap_jax.data.importing.formats import Format
from comap_jax.data.importing.moves import BadRecord, excerpt
from comap_jax.data.importing.records import Record
from comap_jax.envs.base import Game
from comap_jax.errors import UserError

_REWARD_TOLERANCE = 0.01  # Files round their rewards.


class Replay(NamedTuple):
    """The episode that a record's actions really give, and how far it is from the record."""

    episode: Episode
    distance: int = 0
    """In words, between the texts of the record and the true ones."""
    remarks: tuple[str, ...] = ()
    """Where the episode is not what the record says."""


def best_replay(episode_format: Format, record: Record, tasks: list[str]) -> Replay:
    """Tries each task, and returns the replay that is nearest to the record."""
    if not record.moves:
        raise BadRecord("It holds no action.")
    replays, faults = [], []
    for task in tasks:
        try:
            replays.append(_replay(episode_format, record, task))
        except BadRecord as fault:
            faults.append(f"As task {excerpt(task)}: {fault}")
        if replays and _misfit(replays[-1]) == (0, False):
            break
    if not replays:
        others = f" It fits none of {len(faults) - 1} other tasks either." if faults[1:] else ""
        raise BadRecord(faults[0] + others)
    return min(replays, key=_misfit)


def _misfit(replay: Replay) -> tuple[int, bool]:
    return replay.distance, not replay.episode.success


def _start(episode_format: Format, task: str) -> Game:
    """The record is at fault for an unknown task, and not for a listed one that cannot start."""
    try:
        return episode_format.env.start(task)
    except UserError as error:
        if task in episode_format.splits:
            raise
        raise BadRecord(str(error)) from error


def _replay(episode_format: Format, record: Record, task: str) -> Replay:
    env = episode_format.env
    with contextlib.closing(_start(episode_format, task)) as game:
        opening = game.observation
        if record.opening and not episode_format.same_task(record.opening, opening):
            raise BadRecord(
                f"The record begins with {excerpt(record.opening)}, "
                f"but the game with {excerpt(opening)}."
            )
        steps, reward, distance, shown = [], 0.0, 0, record.opening or opening
        for number, move in enumerate(record.moves, start=1):
            before, recorded = game.observation, move.observation
            invalid = recorded is not None and env.rejects(shown, move.action, recorded)
            action = episode_format.respell(move.action) if invalid else env.command(move.action)
            outcome = game.step(action)
            rejected = env.rejects(before, action, outcome.observation)
            if rejected and not invalid:
                raise BadRecord(
                    f"The game rejects action {number}, {excerpt(move.action)}"
                    + (f", where the record has {excerpt(recorded)}." if recorded else ".")
                )
            random = move.random or rejected or None
            steps.append(Step(action, outcome.observation, move.thought or None, random))
            reward += outcome.reward
            shown = outcome.observation if recorded is None else recorded
            distance += episode_format.distance(shown, outcome.observation)
            if outcome.done:
                break
    cut = len(steps) < len(record.moves)
    if cut and not outcome.success:
        raise BadRecord(
            f"The game ends without a win at action {len(steps)} of {len(record.moves)}."
        )
    if record.success and not outcome.success:
        raise BadRecord("The record says that it wins, but its actions do not.")
    disowned = outcome.success and record.success is False
    if disowned:
        steps = [dataclasses.replace(step, random=True) for step in steps]
    remarks = {
        "Won early, and cut there": cut,
        "Won, but recorded as lost, and so not imitated": disowned,
        "Recorded with other observations than the game gives": distance > 0,
        "Recorded with another reward than the game gives": record.reward is not None
        and not math.isclose(record.reward, reward, abs_tol=_REWARD_TOLERANCE),
        "Recorded with another `task_id` than the game has": record.keys.task_id not in ("", task),
    }
    episode = Episode(task, outcome.success, reward, opening, tuple(steps))
    unseen = episode_format.surplus(record.opening or "", opening)  # It may show the task alone.
    return Replay(episode, distance + unseen, tuple(filter(remarks.get, remarks)))
