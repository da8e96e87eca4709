"""Reads one record, a conversation or an episode of ours, into what it says was played."""

import dataclasses
import functools
import json
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from comap_jax.data import episodes
from comap_jax.data.episodes import FORMAT_VERSION, STEP_FIELDS, Episode
from comap_jax.data.importing.conversations import MESSAGE_KEYS, Message, read_conversation
from comap_jax.data.importing.moves import BadRecord, Move, Weighted
from comap_jax.errors import SURROGATE

_EPISODE_KEYS = "task_id", "success", "reward", "initial_observation", "task_type"
_STEP_KEYS = {*STEP_FIELDS - {"reward", "done"}, "horizon", "foresight", "knowledge"}


class Keys(msgspec.Struct):
    """How a record may name its task: our own way, ETO's two, and AgentTraj's."""

    task_id: Any = None
    game_file: str | None = None
    id: Any = None
    item_id: Any = None


@dataclasses.dataclass(frozen=True)
class Record:
    """What one entry of a source says was played: the task's keys, the moves and the outcome."""

    keys: Keys
    opening: str | None
    moves: list[Move]
    success: bool | None
    reward: float | None
    episode: Episode | None
    """The record as it is written, if it is an episode of ours with every observation."""
    unread: Collection[str]
    """What else it holds."""


class _Step(Weighted):
    action: str
    observation: str | None = None
    thought: str | None = None
    random: Any = None

    def __post_init__(self) -> None:
        random = episodes.read_flag("random", self.random)
        self.random = random if self.is_imitated() else True


class _Fields(Keys):
    conversations: list[Message] | None = None
    messages: list[Message] | None = None
    format_version: Any = None
    initial_observation: str | None = None
    steps: list[_Step] | int | None = None  # Some logs count their steps under this name.
    success: Any = None
    reward: Any = None

    def __post_init__(self) -> None:
        self.task_id = episodes.read_task_id(self.task_id)
        self.success = episodes.read_flag("success", self.success)
        self.reward = None if self.reward is None else episodes.read_reward(self.reward)


def read_record(value: Any) -> Record:
    if isinstance(value, json.JSONDecodeError):
        raise BadRecord(f"It is not JSON: {value.msg} (column {value.colno}).")
    if isinstance(value, Exception):
        raise BadRecord(f"It cannot be read as JSON: {value}.")
    try:
        record = _read({"messages": value} if isinstance(value, list) else value)
        # JSON can spell half of a character, which is not text.
        msgspec.json.encode((record.keys, record.opening, record.moves))
    except (msgspec.ValidationError, TypeError, UnicodeError, RecursionError) as error:
        raise BadRecord(f"{error}.") from error
    if not (record.moves or record.episode):
        raise BadRecord("It holds no action.")
    return record


def _read(value: Any) -> Record:
    fields, episode = msgspec.convert(value, _Fields), None
    read = {*Keys.__struct_fields__, "format_version", "success", "reward"}
    if messages := fields.conversations or fields.messages:
        key = "conversations" if fields.conversations else "messages"
        opening, moves, unread = read_conversation(messages)
        unread |= _other_keys(value, {*read, key, "initial_observation"})
        unread |= _other_keys_in(value, key, MESSAGE_KEYS)
        opening = fields.initial_observation or opening
    elif not isinstance(fields.steps, list):
        raise BadRecord("It has no `conversations`, `messages` or `steps`.")
    elif fields.format_version not in (None, FORMAT_VERSION, str(FORMAT_VERSION)):
        raise BadRecord(
            f"It has format version {fields.format_version!r}; this release reads {FORMAT_VERSION}."
        )
    else:
        unread = _other_keys(value, {*read, *_EPISODE_KEYS, "steps"})
        unread |= _other_keys_in(value, "steps", {*_STEP_KEYS, *_Step.__struct_fields__})
        opening = fields.initial_observation
        moves = [Move(s.action, s.observation, s.thought, s.random) for s in fields.steps]
        if opening and all(move.observation is not None for move in moves):
            episode = _as_text(written := _episode(value, moves))
            opening = episode.initial_observation
            moves = [Move(s.action, s.observation, s.thought, s.random) for s in episode.steps]
            unread |= set() if episode is written else {"lone surrogates, which become '?'"}
    keys = Keys(fields.task_id, fields.game_file, fields.id, fields.item_id)
    return Record(keys, opening, moves, fields.success, fields.reward, episode, unread)


def _other_keys(value: Mapping[str, Any], read: Collection[str], prefix: str = "") -> set[str]:
    """A null says nothing: Parquet has one for each key that a row lacks."""
    return {ascii(prefix + key) for key in value if key not in read and value[key] is not None}


def _other_keys_in(value: Mapping[str, Any], key: str, read: Collection[str]) -> set[str]:
    return {name for item in value[key] for name in _other_keys(item, read, f"{key}.")}


def _episode(value: Mapping[str, Any], moves: list[Move]) -> Episode:
    steps = [
        {key: step[key] for key in step.keys() & _STEP_KEYS} | {"random": move.random}
        for step, move in zip(value["steps"], moves, strict=True)
    ]
    return Episode.from_json({**{key: value.get(key) for key in _EPISODE_KEYS}, "steps": steps})


def _as_text(episode: Episode) -> Episode:
    texts = [text for s in episode.steps for text in (s.action, s.observation, s.thought or "")]
    if not SURROGATE.search("".join([episode.initial_observation, *texts])):
        return episode
    mend = functools.partial(SURROGATE.sub, "?")
    steps = tuple(
        dataclasses.replace(
            step,
            action=mend(step.action),
            observation=mend(step.observation),
            thought=step.thought and mend(step.thought),
        )
        for step in episode.steps
    )
    opening = mend(episode.initial_observation)
    return Episode(episode.task_id, episode.success, episode.reward, opening, steps)
