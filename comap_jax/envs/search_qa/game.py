"""One question being answered, and the exact match that scores it."""

import copy
import re
import string
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from comap_jax.envs.base import Game, Outcome
from comap_jax.envs.search_qa.retrieval import Passage
from comap_jax.errors import UserError

INVALID = "Invalid action. Send <search> a query </search> or <answer> your answer </answer>."
NOTHING, ANSWERED = "<information> Nothing found. </information>", "Your answer is recorded."
_OPENING = re.compile(r"<(search|answer)>")
_PUNCTUATION = str.maketrans("", "", string.punctuation)


class Question(NamedTuple):
    """`hops` are the names to look up in turn, where they are known."""

    text: str
    answers: Sequence[str]
    hops: Sequence[str] = ()


class QuestionGame(Game):
    """An answer ends it. Only the agent's own action is scored, never a retrieved text."""

    def __init__(self, question: Question, search: Callable[[str], list[Passage]]) -> None:
        self._question, self._search = question, search
        self._queries: tuple[str, ...] = ()
        self.observation = f"Question: {question.text}"

    def step(self, action: str) -> Outcome:
        verb, text = parse(action) or ("", "")
        won = verb == "answer" and normalised(text) in map(normalised, self._question.answers)
        if verb == "search":
            found = "\n".join(f"Doc {n}: {x}" for n, x in enumerate(self._search(text), start=1))
            self.observation = f"<information> {found} </information>" if found else NOTHING
            self._queries += (text,)
        else:
            self.observation = ANSWERED if verb else INVALID
        return Outcome(self.observation, float(won), verb == "answer", won)

    def fork(self) -> Self:
        return copy.copy(self)

    def admissible_actions(self) -> list[str]:
        """The expert's action and a search for the whole question stand for all."""
        return sorted({self.expert_action(), spell("search", self._question.text)})

    def expert_action(self) -> str:
        """Looks up each name of the chain, which the passage before has shown, and answers."""
        if not self._question.hops:
            raise UserError("search_qa has an expert only in its generated world.")
        left = (spell("search", hop) for hop in self._question.hops if hop not in self._queries)
        return next(left, spell("answer", self._question.answers[0]))


def spell(verb: str, text: str) -> str:
    return f"<{verb}> {text} </{verb}>"


def parse(action: str) -> tuple[str, str] | None:
    """Returns the verb of the first tag and its text, unless that is empty or not closed."""
    if not (opening := _OPENING.search(action)):
        return None
    text, closed, _ = action[opening.end() :].partition(f"</{opening[1]}>")
    return (opening[1], " ".join(text.split())) if closed and text.strip() else None


def normalised(answer: str) -> str:
    """SQuAD's form of an answer: lower case, with no punctuation and no articles."""
    return " ".join(
        re.sub(r"\b(?:a|an|the)\b", " ", answer.lower().translate(_PUNCTUATION)).split()
    )
