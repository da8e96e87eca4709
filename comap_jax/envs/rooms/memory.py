"""What a player can know about a room from the transcript alone."""

import dataclasses
import re
from collections.abc import Mapping

from comap_jax.envs.rooms.facts import NAME
from comap_jax.envs.rooms.language import Language
from comap_jax.envs.rooms.scene import TREATMENTS, kind_of

names_in = re.compile(rf"(?<![a-z]){NAME}").findall  # Each word is tried once, however long.


@dataclasses.dataclass
class Memory:
    """Beliefs about the room. Fields are replaced, never changed in place: copies are shallow."""

    language: Language
    facing: str | None = None
    """The receptacle that the player last reached."""
    near: frozenset[str] = frozenset()
    """The receptacles known to be within reach."""
    closed: frozenset[str] = frozenset()
    contents: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    """The objects in each receptacle whose inside has been seen."""
    held: str | None = None
    taken_from: str | None = None
    marks: frozenset[tuple[str, str]] = frozenset()
    refusals: frozenset[tuple[str, str]] = frozenset()
    """Pairs of a kind of object and a kind of receptacle that did not accept it."""

    def read(self, action: str, observation: str, receptacles: tuple[str, ...]) -> None:
        """Learns from one step in a room that has these receptacles."""
        names = names_in(action)
        if not names or names[-1] not in receptacles:
            return
        name, receptacle = names[0], names[-1]
        if observation == self.language.rejection:
            self._read_rejection(action, receptacle)
            return
        verb = action.partition(" ")[0]
        self.near = frozenset([receptacle]) if verb == "go" else self.near | {receptacle}
        self.facing = receptacle
        if verb in ("go", "open", "examine"):
            self._read_view(receptacle, observation)
        elif verb == "close":
            self.closed |= {receptacle}
        elif verb == "take":
            self.held, self.taken_from = name, receptacle
            self._relocate(name, receptacle, present=False)
        elif verb == self.language.put[0]:
            self.held = None
            self._relocate(name, receptacle, present=True)
        elif treatment := TREATMENTS.get(verb):
            self.marks = (self.marks | {(name, treatment.gives)}) - {(name, treatment.removes)}

    def _read_rejection(self, action: str, receptacle: str) -> None:
        if action == f"go to {receptacle}":  # This fails only when the player is there already.
            self.near |= {receptacle}
            self.facing = receptacle
        elif (
            self.held
            and action == self.language.put_command(self.held, receptacle)
            and receptacle in self.near
            and receptacle in self.contents
            and receptacle not in self.closed
        ):
            self.refusals |= {(kind_of(self.held), kind_of(receptacle))}

    def _read_view(self, receptacle: str, observation: str) -> None:
        if observation.endswith(self.language.closed):
            self.closed |= {receptacle}
        else:
            self.closed -= {receptacle}
            listing = observation.rpartition(receptacle)[2]
            self.contents = {**self.contents, receptacle: tuple(names_in(listing))}

    def _relocate(self, name: str, receptacle: str, *, present: bool) -> None:
        if receptacle in self.contents:
            others = tuple(other for other in self.contents[receptacle] if other != name)
            self.contents = {**self.contents, receptacle: (*others, name) if present else others}
