"""Training episodes: the agent plays, and each step keeps what both models will learn from."""

import itertools
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from comap_jax.config import ablated
from comap_jax.data.episodes import Episode
from comap_jax.data.tokens import Tokens
from comap_jax.data.transcript import History, Utterance
from comap_jax.inference.requests import Act, AskExpert, Program
from comap_jax.methods.comap.agent import Agent, Decision
from comap_jax.methods.comap.gates import adoption_threshold, world_state_gate
from comap_jax.methods.comap.labels import Label, Labeller, Situation, by_returns, nothing_new
from comap_jax.methods.comap.lookahead import other_actions
from comap_jax.methods.comap.probes import Probes
from comap_jax.methods.comap.returns import try_out


class Experience(NamedTuple):
    """One decision step."""

    history: History
    decision: Decision
    draft_outcome: str
    accuracy: float
    """Delta-F1 of the imagined state against `draft_outcome`."""
    label: Label
    executed: Utterance
    outcome: str
    distill_along: Tokens | None = None
    """A next state for the draft, along which the teacher teaches the student."""
    probes: Probes = ()


class Rollout(NamedTuple):
    steps: list[Experience]
    success: bool


def distils(method: ConfigDict) -> bool:
    without = "no_distillation", "distillation_control", "frozen_world_model"
    return bool(method.eta) and not ablated(method, *without)


def explore(
    agent: Agent, opening: str, max_steps: int, labeller: Labeller, rng: random.Random
) -> Program[Rollout]:
    """Plays as in evaluation, and finds out on the side what each draft would have led to."""
    transcript, method, rounds = agent.transcript, agent.config.method, agent.config.rounds
    history, seen, steps, wasted = transcript.start(opening), [opening], [], 0
    for steps_left in range(max_steps, 0, -1):
        decision = yield from agent.decide(history)
        draft_outcome = yield from try_out(decision.draft.action)
        now = Situation(history, decision, draft_outcome, seen, steps_left)
        label = yield from labeller(agent, now)
        along = None
        if distils(method) and rng.random() < method.distill_share:
            if method.distill_prefix == "student":
                along = yield from agent.imagine(history, decision.draft, temperature=1.0)
            else:
                along = transcript.observe(draft_outcome)
        probes = yield from _probe(agent, now)

        outcome = yield Act(decision.chosen.action)
        step = _experience(agent, now, label, decision.chosen, outcome.observation)
        steps.append(step._replace(distill_along=along, probes=probes))
        wasted = wasted + 1 if nothing_new(outcome.observation, seen) else 0
        if outcome.done or wasted == rounds.patience:
            break
        history = transcript.extend(history, decision.chosen.tokens, outcome.observation)
        seen.append(outcome.observation)
    return Rollout(steps, outcome.success)


def shadow_expert(
    agent: Agent, opening: str, max_steps: int, demonstration: Episode | None = None
) -> Program[Rollout]:
    """The expert plays. At each of its states the agent drafts and imagines, and is labelled.

    A `demonstration` stands in for the expert, up to its first random action.
    """
    transcript = agent.transcript
    history, seen, steps = transcript.start(opening), [opening], []
    script = demonstration.steps if demonstration else itertools.repeat(None)
    for steps_left, shown in zip(range(max_steps, 0, -1), script, strict=False):
        if shown and shown.random:
            break
        action, thought = (shown.action, shown.thought) if shown else ((yield AskExpert()), None)
        expert = transcript.say(action, thought)
        draft = yield from agent.draft(history)
        decision = Decision(draft, (yield from agent.future(history, draft)))
        now = Situation(history, decision, (yield from try_out(draft.action)), seen, steps_left)
        label = yield from by_returns(agent, now, expert)

        outcome = yield Act(expert.action)
        steps.append(_experience(agent, now, label, expert, outcome.observation))
        if outcome.done:
            break
        history = transcript.extend(history, expert.tokens, outcome.observation)
        seen.append(outcome.observation)
    return Rollout(steps, outcome.success)


def rates(agent: Agent, rollouts: Sequence[Rollout]) -> dict[str, float]:
    """What `metrics.jsonl` says of these training episodes."""
    steps = [step for rollout in rollouts for step in rollout.steps]
    found: dict[str, ArrayLike] = {
        "success_rate": [rollout.success for rollout in rollouts],
        "revision_rate": [step.decision.revision is not None for step in steps],
        "revise_label_rate": [step.label.revision is not None for step in steps],
    }
    if agent.imagines:
        accuracy = np.array([step.accuracy for step in steps])
        adopted = world_state_gate(accuracy, adoption_threshold(agent.config.method))
        found |= {"delta_f1": accuracy, "adoption_ratio": adopted}
    means = {name: float(np.asarray(values).mean()) for name, values in found.items()}
    return means | {"context_restarts": sum(r.steps[-1].history.restarts for r in rollouts)}


def _probe(agent: Agent, now: Situation) -> Program[Probes]:
    """Tries the policy's near misses. A good policy's own steps hold too few mistakes to learn."""
    known, probes = (now.decision.draft, now.decision.chosen), []
    for other in (yield from other_actions(agent, now.history, known, agent.config.rounds.probes)):
        probes.append((other.said, (yield from try_out(other.said.action))))
    return tuple(probes)


def _experience(
    agent: Agent, now: Situation, label: Label, executed: Utterance, outcome: str
) -> Experience:
    imagined = agent.transcript.chat.decode(now.decision.imagined or ())
    accuracy = agent.accuracy(now.seen[-1], imagined, now.draft_outcome)
    return Experience(
        now.history, now.decision, now.draft_outcome, accuracy, label, executed, outcome
    )
