"""Chooses the action gate's thresholds by playing, in place of the paper's fixed ones."""

from collections.abc import Callable, Mapping

from comap_jax.core import (
    Agent,
    Method,
    RoleParams,
)
from comap_jax.data.tasks import fixed_subset

Thresholds = dict[str, float]
"""Config keys with their values."""
Wins = Mapping[str, bool]
"""By task."""

TAU_P = 0.8, 0.6, 0.4, 0.2
TAU_Q = 1.0, 0.9
NEVER: Thresholds = {"method.tau_p": 1.0, "method.tau_q": 1.0}
"""Nothing is revised, so the agent does as its drafts do."""


def choose_gate(
    method: Method, params: RoleParams, agent: Callable[[Thresholds], Agent]
) -> Thresholds:
    """Plays `tuning` tasks with drafts alone and with each gate.

    `agent` must be greedy: a task that was lost by chance would count as the gate's harm.
    """
    h, config = method.harness, method.config
    tasks = [(t, 0) for t in fixed_subset(h.env.tasks("tuning"), config.calibration.tasks)]

    def wins(gate: Thresholds | None) -> Wins:
        player = agent(gate) if gate else Agent(agent(NEVER).policy)
        episodes = method.collect("trial", params, tasks, lambda _: player)
        return {episode.task_id: episode.success for episode in episodes}

    def value(gate: Thresholds) -> float:
        found = worth(drafts, wins(gate), config.calibration.harm)
        h.log({"phase": "gate", **gate, "worth": found})
        return found

    drafts = wins(None)
    return calibrate(value, config.values["method.tau_q"])


def worth(drafts: Wins, wins: Wins, harm: float) -> float:
    """The tasks that lookahead saves, less `harm` for each that it loses."""
    changed = [won for task, won in wins.items() if drafts.get(task, won) != won]
    return changed.count(True) - harm * changed.count(False)


def calibrate(value: Callable[[Thresholds], float], tau_q: float) -> Thresholds:
    """Searches `tau_p` at the given `tau_q`, and then `tau_q` at the best `tau_p`.

    A tie goes to the stricter gate, and `NEVER` is worth 0: no gate is chosen that does harm.
    """

    def tried(p: float, q: float) -> tuple[float, float, float]:
        return value({"method.tau_p": p, "method.tau_q": q}), p, q

    best = max(tried(p, tau_q) for p in TAU_P)
    gain, p, q = max([best, *(tried(best[1], q) for q in TAU_Q if q != tau_q)])
    return {"method.tau_p": p, "method.tau_q": q} if gain > 0 else NEVER
