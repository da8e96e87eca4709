"""Training episodes: the agent plays, and each step keeps what both models will learn from."""

import itertools
import random
from collections.abc import Sequence
from typing import NamedTuple

from comap_jax.core import (
    Act,
    AskExpert,
    Decision,
    Episode,
    History,
    Program,
    PromptBuilder,
    Record,
    Response,
    Tokens,
    WorldModel,
    metrics,
    step_in_fork,
)
from comap_jax.methods.comap.agent import world_state_gate
from comap_jax.methods.comap.config import Settings
from comap_jax.methods.comap.labels import (
    Label,
    LabelInput,
    Labeller,
    exploring,
    nothing_new,
    other_actions,
)

Probes = tuple[tuple[Response, str], ...]
"""Further actions that were tried at one step, with their real outcomes."""


class LabelledTransition(NamedTuple):
    """One decision step of a training episode."""

    history: History
    draft: Response
    imagined: Tokens | None
    draft_outcome: str
    delta_f1: float
    label: Label
    executed: Response
    outcome: str
    revised: bool
    distill_along: Tokens | None = None
    """A next state for the draft, along which the teacher teaches the student."""
    probes: Probes = ()


class Rollout(NamedTuple):
    """A training episode."""

    steps: list[LabelledTransition]
    success: bool


def collect_rollout(
    labeller: Labeller, initial_observation: str, max_steps: int, rng: random.Random
) -> Program[Rollout]:
    """Plays as in evaluation, and finds out on the side what each draft would have led to."""
    agent, rounds, settings = labeller.agent, labeller.config.rounds, labeller.settings
    prompts, label_of = agent.prompts, getattr(labeller, f"by_{rounds.labels}")
    history, seen, steps, wasted = prompts.start(initial_observation), [initial_observation], [], 0
    for steps_left in range(max_steps, 0, -1):
        decision = yield from agent.act(history)
        draft = decision.draft or decision.chosen
        draft_outcome = (yield from step_in_fork(draft.action)).observation
        label = yield from label_of(
            now := LabelInput(history, decision, draft_outcome, seen, steps_left)
        )
        along, probes = None, []
        if rng.random() < settings.distill_share:
            along = prompts.encode_observation(draft_outcome)
            if settings.method.distill_prefix == "student":
                along = yield from WorldModel(prompts).predict(history, draft, temperature=1.0)
        explorer, known = exploring(agent, labeller.config), (draft, decision.chosen)
        for other in (yield from other_actions(explorer, history, known, rounds.probes)):
            probes.append((other, (yield from step_in_fork(other.action)).observation))

        outcome = yield Act(decision.chosen.action)
        step = _transition(prompts, now, label, decision.chosen, outcome.observation)
        steps.append(step._replace(distill_along=along, probes=tuple(probes)))
        wasted = wasted + 1 if nothing_new(outcome.observation, seen) else 0
        if outcome.done or wasted == rounds.patience:
            break
        history = prompts.extend(history, decision.chosen.tokens, outcome.observation)
        seen.append(outcome.observation)
    return Rollout(steps, outcome.success)


def label_expert_episode(
    labeller: Labeller, initial_observation: str, max_steps: int, demonstration: Episode | None
) -> Program[Rollout]:
    """The expert plays. At each of its states the agent drafts and imagines, and is labelled.

    A `demonstration` stands in for the expert, up to its first random action.
    """
    agent, prompts = labeller.agent, labeller.agent.prompts
    assert agent.world_model
    history, seen, steps = prompts.start(initial_observation), [initial_observation], []
    script = demonstration.steps if demonstration else itertools.repeat(None)
    for steps_left, shown in zip(range(max_steps, 0, -1), script, strict=False):
        if shown and shown.random:
            break
        action, thought = (shown.action, shown.thought) if shown else ((yield AskExpert()), None)
        expert = prompts.encode_action(action, thought)
        draft = yield from agent.policy.sample(history)
        decision = Decision(draft, draft, (yield from agent.world_model.predict(history, draft)))
        draft_outcome = (yield from step_in_fork(draft.action)).observation
        now = LabelInput(history, decision, draft_outcome, seen, steps_left)
        label = yield from labeller.by_returns(now, expert)

        outcome = yield Act(expert.action)
        steps.append(_transition(prompts, now, label, expert, outcome.observation))
        if outcome.done:
            break
        history = prompts.extend(history, expert.tokens, outcome.observation)
        seen.append(outcome.observation)
    return Rollout(steps, outcome.success)


def rates(rollouts: Sequence[Rollout], settings: Settings) -> Record:
    """Returns what `metrics.jsonl` says of these training episodes."""
    steps = [step for rollout in rollouts for step in rollout.steps]
    found = {
        "success_rate": metrics.mean(rollout.success for rollout in rollouts),
        "revision_rate": metrics.mean(step.revised for step in steps),
        "revise_label_rate": metrics.mean(step.label.revision is not None for step in steps),
    }
    if settings.imagines:
        adopted = (world_state_gate(step.delta_f1, settings.tau_wm) for step in steps)
        found["delta_f1"] = metrics.mean(step.delta_f1 for step in steps)
        found["adoption_ratio"] = metrics.mean(adopted)
    return found | {"context_restarts": sum(r.steps[-1].history.restarts for r in rollouts)}


def _transition(
    prompts: PromptBuilder, now: LabelInput, label: Label, executed: Response, outcome: str
) -> LabelledTransition:
    imagined, real = now.decision.imagined, now.draft_outcome
    f1 = metrics.imagined_f1(prompts, now.seen[-1], prompts.chat.decode(imagined or ()), real)
    revised = bool(now.decision.revised)
    return LabelledTransition(
        now.history, now.draft, imagined, real, f1, label, executed, outcome, revised
    )
