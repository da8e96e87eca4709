"""The skill store: linked records with no dangling link and no cycle, and their retrieval."""

import dataclasses
import graphlib
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from comap_jax.core.skills.embedding import Vector, dot
from comap_jax.core.skills.questions import Unreadable, fields
from comap_jax.types import Record

_REFERENCE = re.compile(r"\[\[([^\[\]]+)\]\]")


class Skill(NamedTuple):
    """One record. A step may refer to another skill as `[[name]]`."""

    kind: str
    name: str
    when: str
    steps: list[str]
    links: Sequence[str] = ()
    """The ids of related skills, besides those that its steps refer to."""
    sources: Sequence[str] = ()
    """The training tasks whose episodes it comes from."""

    @property
    def id(self) -> str:
        return _id(self.name)

    @property
    def references(self) -> list[str]:
        return [_id(name) for step in self.steps for name in _REFERENCE.findall(step)]

    @property
    def targets(self) -> list[str]:
        return [*self.references, *self.links]

    def __str__(self) -> str:
        head = f"{self.kind.title()}: {self.name}", f"When: {self.when}"
        return "\n".join([*head, *(f"- {step}" for step in self.steps)])


def read_skills(reply: str, *kinds: str) -> list[Skill]:
    """Reads the skills of these kinds in a reply, which must hold some or else say `none`.

    A second `When` belongs to a record of another kind, which is skipped.
    """
    skills, is_open = list[Skill](), False
    for label, text in (found := fields(reply)):
        if label in kinds and _id(text):
            skills.append(Skill(label, text.strip("[]` "), "", []))
            is_open = True
        elif is_open and label == "when":
            is_open = not skills[-1].when
            skills[-1] = skills[-1]._replace(when=skills[-1].when or text)
        elif is_open and label == "-" and text.partition(":")[0].lower() not in (*kinds, "when"):
            skills[-1].steps.append(text)
    if not all(s.when and s.steps for s in skills) or not (skills or ("none", "") in found):
        raise Unreadable("It held no skill, or one without a `When` or a step.")
    return skills


@dataclasses.dataclass(frozen=True)
class Library:
    """A view of a method's memory. Skills are added and replaced, and never deleted."""

    records: dict[str, Record]
    """By id."""
    embed: Callable[[str], Vector]

    def __getitem__(self, id: str) -> Skill:
        return Skill(**self.records[id])

    def of(self, *kinds: str) -> list[Skill]:
        """Returns the skills of these kinds, or all, in the order of their ids."""
        return [s for id in sorted(self.records) if (s := self[id]).kind in kinds or not kinds]

    def put(self, skills: Sequence[Skill], sources: Iterable[str] = ()) -> list[str]:
        """Stores all the skills or none, and returns their ids. A known name is an update."""
        new, sources = dict(self.records), list(sources)
        for skill in skills:
            if (old := Skill(**new[skill.id]) if skill.id in new else skill).kind != skill.kind:
                raise Unreadable(f"A skill of another kind is called {skill.name}.")
            links, seen = sorted({*old.links, *skill.links}), sorted({*old.sources, *sources})
            new[skill.id] = skill._replace(links=links, sources=seen)._asdict()
        graph = {id: Skill(**record).targets for id, record in new.items()}
        if missing := set().union(*graph.values()).difference(graph):
            raise Unreadable(f"No skill is called {min(missing)}.")
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError:
            raise Unreadable("Skills refer to each other in a circle.") from None
        self.records.update(new)
        return [skill.id for skill in skills]

    def nearest(self, query: str, skills: Iterable[Skill]) -> list[Skill]:
        """Sorts skills by the cosine between the query and their name and use."""
        vector = self.embed(query)
        return sorted(skills, key=lambda s: -dot(vector, self.embed(f"{s.name}. {s.when}")))

    def neighbours(self, skills: Collection[Skill]) -> list[Skill]:
        """Returns those that are one link from any of these, in either direction."""
        ids, targets = {s.id for s in skills}, {id for s in skills for id in s.targets}
        return [s for s in self.of() if s.id in targets or not ids.isdisjoint(s.targets)]

    def retrieve(self, query: str, count: int, *kinds: str) -> list[Skill]:
        """Returns the nearest skills of these kinds, and then their neighbours of these kinds."""
        pool = self.nearest(query, self.of(*kinds))
        linked = {skill.id for skill in self.neighbours(pool[:count])}
        return pool[:count] + [skill for skill in pool[count:] if skill.id in linked]

    def spell(self, skills: Iterable[Skill], fits: Callable[[str], bool]) -> str:
        """Writes out those that fit, each once, and each with all that its steps refer to."""
        shown: dict[str, str] = {}
        for skill in skills:
            more, pending = dict(shown), [skill]
            while pending:
                if (each := pending.pop(0)).id not in more:
                    more[each.id] = str(each)
                    pending += [self[id] for id in each.references]
            shown = more if fits("\n\n".join(more.values())) else shown
        return "\n\n".join(shown.values())


def _id(name: str) -> str:
    return " ".join(name.casefold().strip("[]` ").split())
