"""How a world model's predictions hold up, by how many steps ahead they were imagined."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from comap_jax.data.episodes import Episode
from comap_jax.envs.base import Environment
from comap_jax.evaluation import metrics
from comap_jax.types import Record

Texts = Sequence[str]


class _Predicted(Protocol):
    @property
    def observation(self) -> str: ...


class Foreseer(Protocol):
    """What `comap_jax.load_world_model` returns."""

    scores: bool

    def rollout(
        self, histories: Sequence[Texts], plans: Sequence[Texts]
    ) -> Sequence[Sequence[_Predicted]]: ...
    def log_probability(
        self, histories: Sequence[Texts], actions: Texts, observations: Texts
    ) -> list[float]: ...
    def shown(self, observation: str) -> str: ...
    def can_score(self, observation: str) -> bool: ...
    def can_read(self, action: str) -> bool: ...


class Case(NamedTuple):
    """One real step, as imagined `depth` steps ahead of the last real observation."""

    task_id: str
    step: int
    depth: int
    action: str
    predicted: str
    real: str
    """As prompts show it."""
    delta_f1: float
    echo_delta_f1: float
    exact_match: bool
    echo_exact_match: bool
    log_likelihood: float | None = None
    """Of `real`, after the steps that were imagined before it. None if it cannot be scored."""


def cases(model: Foreseer, env: Environment, episodes: Sequence[Episode], depth: int) -> list[Case]:
    """From each real state, follows the episode's next actions in imagination.

    The echo template follows them too, from its own replies. Delta-F1 counts the facts that are
    not in the real state before the step.
    """
    starts = list(_starts(model, episodes, depth))
    rollouts = model.rollout([past for _, past, _ in starts], [plan for *_, plan in starts])
    found, questions = list[Case](), {}
    for (episode, past, plan), predictions in zip(starts, rollouts, strict=True):
        seen, first, echo = metrics.observations(episode), len(past) // 2, past[-1]
        for t, (action, prediction) in enumerate(zip(plan, predictions, strict=True), first):
            text, real, echo = prediction.observation, seen[t + 1], env.echo(echo, action)
            before, after, shown = env.facts(seen[t]), env.facts(real), model.shown(real)
            f1, floor = (metrics.delta_f1(before, env.facts(x), after) for x in (text, echo))
            matches = (x.strip() == shown.strip() for x in (text, model.shown(echo)))
            if model.scores and model.can_score(real):
                questions[len(found)] = past, action, real
            place = episode.task_id, t + 1, t + 1 - first
            found.append(Case(*place, action, text, shown, f1, floor, next(matches), next(matches)))
            past = [*past, action, text]
    if questions:
        scores = model.log_probability(*zip(*questions.values(), strict=True))
        for i, score in zip(questions, scores, strict=True):
            found[i] = found[i]._replace(log_likelihood=score)
    return found


def by_depth(found: Sequence[Case]) -> list[Record]:
    """Returns the means of each depth. `unscored` steps are not in its log-likelihood."""
    rows = []
    for depth in sorted({case.depth for case in found}):
        ours = [case for case in found if case.depth == depth]
        scores = [case.log_likelihood for case in ours if case.log_likelihood is not None]
        names = "delta_f1", "echo_delta_f1", "exact_match", "echo_exact_match"
        means = {name: metrics.mean(getattr(case, name) for case in ours) for name in names}
        likelihood = {"log_likelihood": metrics.mean(scores), "unscored": len(ours) - len(scores)}
        rows.append({"depth": depth, "steps": len(ours), **means, **likelihood})
    return rows


def worst(found: Sequence[Case], count: int) -> list[Case]:
    """Returns different mistakes at depth 1, by the lowest Delta-F1 and then likelihood."""
    wrong = sorted(
        (case for case in found if case.depth == 1 and not case.exact_match),
        key=lambda c: (c.delta_f1, math.inf if c.log_likelihood is None else c.log_likelihood),
    )
    different: dict[tuple[str, str, str], Case] = {}
    for case in wrong:
        different.setdefault((case.action, case.predicted, case.real), case)
    return list(different.values())[:count]


def _starts(
    model: Foreseer, episodes: Sequence[Episode], depth: int
) -> Iterator[tuple[Episode, list[str], list[str]]]:
    """Yields each real history, and the actions after it, up to any that is too long to read."""
    for episode in episodes:
        past = [episode.initial_observation]
        for t, step in enumerate(episode.steps):
            plan = [each.action for each in episode.steps[t : t + depth]]
            readable = next((i for i, a in enumerate(plan) if not model.can_read(a)), len(plan))
            yield episode, past, plan[:readable]
            past = [*past, step.action, step.observation]
