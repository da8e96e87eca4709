"""Packs episodes for the report's browser: a small index, and steps that open on demand."""

import base64
import dataclasses
import gzip
import json
from collections.abc import Sequence

from comap_jax.data.episodes import Episode, Step
from comap_jax.evaluation.imagined_tree import outline
from comap_jax.evaluation.summary import printable
from comap_jax.types import Record

MAX_EPISODES = 50_000
MAX_CHARACTERS = 4000
"""Of one text. The episode files hold the rest."""
_IN_A_PACK = 100
_TEXTS = (
    *("action", "observation", "thought", "knowledge", "foresight", "rationale"),
    *("draft", "imagined", "draft_outcome", "refined", "expected"),
)


@dataclasses.dataclass
class Browser:
    """What `browser.js` reads. Only the index is parsed when the page opens."""

    evaluations: list[str] = dataclasses.field(default_factory=list)
    index: list[Record] = dataclasses.field(default_factory=list)
    packs: list[str] = dataclasses.field(default_factory=list)
    """Lists of episodes, as JSON, gzipped, in base64."""
    notes: list[str] = dataclasses.field(default_factory=list)
    """What is left out, and why."""

    def add(self, name: str, episodes: Sequence[Episode]) -> None:
        """Adds an evaluation's episodes, as far as there is room."""
        if len(episodes) > (room := MAX_EPISODES - len(self.index)):
            left_out = f"{len(episodes) - room:,} episodes of {name} are left out"
            self.notes.append(f"{left_out}: a page holds {MAX_EPISODES:,}.")
            episodes = episodes[:room]
        for start in range(0, len(episodes), _IN_A_PACK):
            pack = episodes[start : start + _IN_A_PACK]
            where = {"evaluation": len(self.evaluations), "pack": len(self.packs)}
            self.index += (_entry(e) | where | {"place": i} for i, e in enumerate(pack))
            data = json.dumps([_contents(episode) for episode in pack]).encode()
            self.packs.append(base64.b64encode(gzip.compress(data, 6, mtime=0)).decode())
        if episodes:
            self.evaluations.append(printable(name))


def _entry(episode: Episode) -> Record:
    gains = [step.gain for step in episode.steps if step.gain]
    return {
        "task": excerpt(episode.task_id),
        "type": excerpt(episode.task_type or ""),
        "won": episode.success,
        "steps": len(episode.steps),
        "revised": sum(bool(step.revised) for step in episode.steps),
        "helpful": sum(gain > 0 for gain in gains),
        "harmful": sum(gain < 0 for gain in gains),
    }


def _contents(episode: Episode) -> Record:
    return {"opening": excerpt(episode.initial_observation), "steps": [*map(_step, episode.steps)]}


def _step(step: Step) -> Record:
    texts = {key: getattr(step, key, None) for key in _TEXTS}
    texts = {k: excerpt(str(x)) for k in _TEXTS if (x := step.info.get(k, texts[k])) is not None}
    texts |= {"tree": excerpt(outline(step.info["tree"]))} if "tree" in step.info else {}
    numbers = {key: f"{x:.2f}" for key in "pq" if (x := getattr(step, key)) is not None}
    return texts | numbers | {"revised": step.revised, "gain": step.gain}


def excerpt(text: str) -> str:
    """The start of a text, with invisible characters spelled out."""
    rest = len(text) - MAX_CHARACTERS
    return printable(text[:MAX_CHARACTERS]) + (f" … ({rest:,} more characters)" if rest > 0 else "")
