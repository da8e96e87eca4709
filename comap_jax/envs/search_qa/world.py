"""Small made-up worlds. All draw on the same names with new facts, so no answer can be recalled."""

import functools
import itertools
import random
from typing import NamedTuple

from comap_jax.envs.search_qa.game import Question
from comap_jax.envs.search_qa.retrieval import Index, Passage

_SYLLABLES = "ba", "do", "fe", "ki", "lu", "mo", "ne", "ra", "si", "tu", "ve", "zo"
NAMES = tuple(f"{a}{b}n".capitalize() for a, b in itertools.permutations(_SYLLABLES, 2))
_PEOPLE, _TOWNS = 12, 8
QUESTIONS = 2 * _PEOPLE + _TOWNS


class World(NamedTuple):
    """Its passages, and `QUESTIONS` questions of one hop or two."""

    corpus: Index
    questions: list[Question]


@functools.lru_cache(maxsize=1024)
def generate(seed: str) -> World:
    rng = random.Random(seed)
    names = iter(rng.sample(NAMES, _PEOPLE + 2 * _TOWNS))
    rivers = {next(names): next(names) for _ in range(_TOWNS)}
    homes = {person: rng.choice([*rivers]) for person in names}
    passages, questions = [], []
    for town, river in rivers.items():
        passages.append(Passage(title=town, text=f"The river {river} flows through {town}."))
        questions.append(Question(f"Which river flows through {town}?", [river], [town]))
    for person, town in homes.items():
        passages.append(Passage(title=person, text=f"{person} was born in {town}."))
        questions.append(Question(f"Where was {person} born?", [town], [person]))
        two_hops = f"Which river flows through the birthplace of {person}?"
        questions.append(Question(two_hops, [rivers[town]], [person, town]))
    rng.shuffle(questions)
    return World(Index(passages), questions)
