"""Episode records, and their JSON Lines form."""

import contextlib
import dataclasses
import difflib
import json
import math
from typing import Any

from comap_jax import storage
from comap_jax.data.tokens import Tokens
from comap_jax.errors import UserError, check_version, explained, shortened

FORMAT_VERSION = 1
MAX_BYTES = 2 * 2**30
_UNSTORED: dict[str, Any] = dict.fromkeys(
    ("tokens", "draft_tokens", "end", "log_probs", "reward", "done", "truncated")
)
_FLAGS = {
    **dict.fromkeys(("true", "1", "1.0"), True),
    **dict.fromkeys(("false", "0", "0.0"), False),
    "none": None,
}


@dataclasses.dataclass(frozen=True, slots=True)
class Step:
    """The action as it was sent, the observation as it came back, and how the agent chose."""

    action: str
    observation: str
    thought: str | None = None
    random: bool | None = None
    """In a demonstration: a random action, there to be recovered from and not to be imitated."""
    draft: str | None = None
    imagined: str | None = None
    refined: str | None = None
    p: float | None = None
    q: float | None = None
    revised: bool | None = None
    tokens: Tokens | None = None
    draft_tokens: Tokens | None = None
    """Replies as they were sampled. Not stored: they mean nothing under another tokenizer."""
    # A run's fingerprint of its demonstrations is taken from their repr, which must not change.
    draft_outcome: str | None = dataclasses.field(default=None, repr=False)
    """What `imagined` should have been, as prompts show it, if that is not `observation`."""
    gain: float | None = dataclasses.field(default=None, repr=False)
    """Of a revision that was valued: the executed action's return, less the draft's."""
    end: Tokens | None = dataclasses.field(default=None, repr=False)
    log_probs: tuple[float, ...] | None = dataclasses.field(default=None, repr=False)
    reward: float | None = dataclasses.field(default=None, repr=False)
    done: bool | None = dataclasses.field(default=None, repr=False)
    truncated: bool | None = dataclasses.field(default=None, repr=False)
    """These five are not stored either: two of the executed `Response`, three of its outcome."""
    info: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False, hash=False)
    """A method's own values, such as ITP's `horizon`. They are stored beside the other fields."""


STEP_FIELDS = frozenset(field.name for field in dataclasses.fields(Step))


@dataclasses.dataclass(frozen=True, slots=True)
class Episode:
    """One play of a task: its first observation, its steps, and its outcome."""

    task_id: str
    success: bool
    reward: float
    initial_observation: str
    steps: tuple[Step, ...]
    task_type: str | None = dataclasses.field(default=None, repr=False, kw_only=True)

    def to_json(self) -> dict[str, Any]:
        record = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        record.pop("as_written", None)
        if self.task_type is None:
            del record["task_type"]
        record["steps"] = [
            {
                key: value
                for key, value in (step["info"] | step).items()
                if value is not None and key not in (*_UNSTORED, "info")
            }
            for step in record["steps"]
        ]
        return record

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Episode":
        fields = {**record}
        check_version(fields.pop("format_version", FORMAT_VERSION), FORMAT_VERSION, "It")
        steps = tuple(map(_step, fields.pop("steps")))
        episode = cls(**fields, steps=steps)
        texts = [text for s in steps for text in (s.action, s.observation, s.thought or "")]
        if not all(isinstance(text, str) for text in [episode.initial_observation, *texts]):
            raise TypeError("actions, thoughts and observations must be text")
        if not all(isinstance(step.random, bool | None) for step in steps):
            raise TypeError("`random` must be true or false")
        return _normalised(episode)


def _step(record: dict[str, Any]) -> Step:
    fields = {key: record[key] for key in STEP_FIELDS.intersection(record)}
    info = {key: record[key] for key in record if key not in fields}
    for name in ("action", "observation", "thought", "random") if info else ():
        if name not in fields and (near := difflib.get_close_matches(name, info, 1, 0.8)):
            raise TypeError(f"a step has `{near[0]}`, and no `{name}`")
    return Step(**{**fields, **_UNSTORED, "info": info})


@dataclasses.dataclass(frozen=True, slots=True, repr=False)
class _Normalised(Episode):
    """Keeps the repr of the values in its file, which runs have in their fingerprints."""

    as_written: str

    def __repr__(self) -> str:
        return self.as_written


def _normalised(episode: Episode) -> Episode:
    """Other tools write ids as numbers, flags and rewards as text, and unknowns as null."""
    success = bool(read_flag("success", episode.success))
    reward = read_reward(float(success) if episode.reward is None else episode.reward)
    return amended(episode, read_task_id(episode.task_id), success, reward)


def amended(episode: Episode, task_id: str, success: bool, reward: float) -> Episode:
    """Returns the episode with these values, and with the fingerprint that it had."""
    if (head := (task_id, success, reward)) == (episode.task_id, episode.success, episode.reward):
        return episode
    body = episode.initial_observation, episode.steps
    return _Normalised(*head, *body, repr(episode), task_type=episode.task_type)


def read_task_id(value: object) -> str:
    if isinstance(value, list | dict):
        raise TypeError("`task_id` must be text or a number")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)


def read_flag(name: str, value: object) -> bool | None:
    """Returns None for a null."""
    if (spelling := str(value).lower()) not in _FLAGS:
        raise TypeError(f"`{name}` must be true or false")
    return _FLAGS[spelling]


def read_reward(value: Any) -> float:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(reward := float(value)):
            return reward
    raise TypeError("`reward` must be a finite number")


def reading(path: storage.Location) -> contextlib.AbstractContextManager[None]:
    return explained(f"Cannot read episodes from {path}")


def check_size(path: storage.Location, size: int) -> None:
    """Refuses a source whose contents, once expanded, are past the limit."""
    if size > MAX_BYTES:
        raise UserError(f"{path} expands to more than the limit of {MAX_BYTES // 2**30} GiB.")


def read_episodes(path: storage.Location) -> list[Episode]:
    """Reads a run's own file of episodes, one from each line that is not blank."""
    with reading(path):
        data = storage.read_at_most(path, MAX_BYTES)
    episodes = []
    for number, line in enumerate(data.splitlines(), start=1):
        try:
            if line.strip():
                episodes.append(Episode.from_json(json.loads(line)))
        except (ValueError, TypeError, KeyError, RecursionError, UserError) as error:
            cause = shortened(repr(error), 300)
            raise UserError(f"{path}, line {number}, is not an episode: {cause}.") from error
    return episodes
