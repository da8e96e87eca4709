"""One question being answered, and InterCode's reward."""

import collections
import copy
import re
from collections.abc import Callable
from typing import Self

from scipy import stats

from comap_jax.envs.base import Game, Outcome
from comap_jax.envs.intercode_sql.database import QueryError, Rows
from comap_jax.envs.starting import Defect

SUBMIT, SHOW_TABLES, ERROR = "submit", "SHOW TABLES", "Error executing query: "
_MAX_DESCRIBED = 7  # With the other three steps, that fills the step limit.


class SqlGame(Game):
    """`submit` ends it, and scores the result of the statement before."""

    def __init__(self, question: str, gold: str, query: Callable[[str], Rows]) -> None:
        self.observation, self._gold, self._query = question, gold, query
        self._rows: Rows | None = None
        self._sent: tuple[str, ...] = ()

    def step(self, action: str) -> Outcome:
        if action == SUBMIT:
            score = 0.0 if self._rows is None else reward(self._rows, self._gold_rows())
            return Outcome(self.observation, score, True, score == 1)
        self._sent += (action,)
        try:
            self._rows = self._query(action)
            self.observation = str(self._rows)
        except QueryError as error:
            self._rows, self.observation = None, f"{ERROR}{error}"
        return Outcome(self.observation, 0.0, False, False)

    def fork(self) -> Self:
        return copy.copy(self)

    def admissible_actions(self) -> list[str]:
        """Looks at each table stand for all statements."""
        forms = "DESCRIBE {}", "SELECT * FROM {} LIMIT 3"
        return sorted([SHOW_TABLES, *(form.format(t) for t in self._tables() for form in forms)])

    def expert_action(self) -> str:
        """Lists the tables, describes those of the gold query, sends that query, and submits."""
        if self._sent[-1:] == (self._gold,):
            return SUBMIT
        named = set(re.findall(r"\w+", self._gold.lower()))
        looks = [f"DESCRIBE {table}" for table in self._tables() if table.lower() in named]
        left = (look for look in (SHOW_TABLES, *looks[:_MAX_DESCRIBED]) if look not in self._sent)
        return next(left, self._gold)

    def _tables(self) -> list[str]:
        return [name for (name,) in self._query(SHOW_TABLES)]

    def _gold_rows(self) -> Rows:
        try:
            return self._query(self._gold)
        except QueryError as error:
            raise Defect(f"The task's gold query fails: {error}") from error


def reward(rows: Rows, gold: Rows) -> float:
    """The rows' intersection over union, times Kendall's tau of the shared rows' two orders."""
    texts = [list(map(str, each)) for each in (rows, gold)]
    ours, theirs = map(collections.Counter, texts)
    shared = ours & theirs
    overlap = shared.total() / (ours | theirs).total() if rows or gold else 1.0
    if len(shared) < 2:  # Then tau is undefined.
        return overlap
    tau = stats.kendalltau(*(_ranks(each, shared) for each in texts)).statistic
    return round(float(tau) * overlap, 2)


def _ranks(rows: list[str], shared: collections.Counter[str]) -> list[int]:
    """Returns the alphabetical rank of each shared row, in the order of `rows`."""
    rank, left, ranks = {row: i for i, row in enumerate(sorted(shared))}, shared.copy(), []
    for row in rows:
        if left[row]:
            left[row] -= 1
            ranks.append(rank[row])
    return ranks
