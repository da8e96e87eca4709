"""COMAP's metrics for one stage.

The agent plays with no fork and no expert. What its drafts would have led to, and what its
revisions were worth, is found afterwards by replaying the recorded episodes.
"""

import dataclasses
import itertools
import random
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from comap_jax.core import (
    POLICY,
    WORLD_MODEL,
    Act,
    Agent,
    Config,
    Episode,
    Example,
    ExampleBuilder,
    Harness,
    Method,
    Program,
    Record,
    Response,
    RoleParams,
    WorldModel,
    metrics,
    step_in_fork,
)
from comap_jax.methods.comap.agent import TEACHER, ComapAgent, world_state_gate
from comap_jax.methods.comap.labels import Labeller
from comap_jax.methods.comap.losses import ComapExamples

Variants = Callable[[ComapAgent, Sequence[Episode], Config], dict[str, Agent]]


class _Review(NamedTuple):
    episode: Episode
    """With each draft's real outcome, and each valued revision's gain."""
    scores: list[float]
    copies: list[float]
    """The Delta-F1 of a world model that repeats the last observation."""
    changes: list[Example]
    returns: list[tuple[float, float]]
    restarts: int


def evaluate(
    method: Method,
    labeller: Labeller,
    params: RoleParams,
    split: str,
    tasks: Sequence[str],
    variants: Variants | None,
) -> tuple[Record, list[Episode]]:
    """Returns a split's metrics and episodes, for the agent of `labeller` and for its drafts."""
    h, agent, compared = method.harness, labeller.agent, {}

    def play(name: str, player: Agent) -> list[Episode]:
        played = method.collect(
            f"{split}/{name}", params, [(t, 0) for t in tasks], lambda _: player
        )
        won = {episode.task_id for episode in played if episode.success}
        compared[name] = {
            "success_rate": metrics.success_rate(played, tasks),
            "tokens": h.last_costs.prompt_tokens + h.last_costs.generated_tokens,
            "failed": [task for task in tasks if task not in won],
        }
        return played

    episodes = drafts = play("drafts", Agent(agent.policy))
    if isinstance(agent, ComapAgent):
        episodes = play("lookahead", agent)
        del compared["lookahead"]
    record = method.episode_metrics(episodes)
    if isinstance(agent, ComapAgent) and variants:
        for name, variant in variants(agent, episodes, h.config).items():
            play(name, variant)
        record["controls"] = compared

    revised = [(e.task_id, t) for e in episodes for t, step in enumerate(e.steps) if step.revised]
    count = min(len(revised), h.config.values["eval.max_revisions"])
    valued = set(random.Random(h.seed("revisions", split)).sample(revised, count))
    by_task = {episode.task_id: episode for episode in episodes}
    reviews = h.rollout(
        f"{split}/review",
        method.acting(params),
        [(task, 0) for task in by_task],
        lambda task, _: _review(labeller, by_task[task], valued, h.max_steps),
        _Review,
        privileged=True,
    )
    scores = [f1 for review in reviews for f1 in review.scores]
    record |= {
        "draft_only_success_rate": metrics.success_rate(drafts, tasks),
        "delta_f1": metrics.mean(scores),
        "copy_delta_f1": metrics.mean(f1 for review in reviews for f1 in review.copies),
        "change_nll": h.nll(params[WORLD_MODEL], [review.changes for review in reviews]),
        "adoption_ratio": metrics.mean(
            world_state_gate(f, labeller.settings.tau_wm) for f in scores
        ),
        "revisions": len(revised),
        **metrics.revision_rates([pair for review in reviews for pair in review.returns]),
        "context_restarts": sum(review.restarts for review in reviews),
    }
    return record, list((by_task | {r.episode.task_id: r.episode for r in reviews}).values())


def held_out_losses(
    h: Harness, examples: ComapExamples, params: RoleParams, episodes: Sequence[Episode]
) -> Record:
    """Returns Delta-F1, and each role's NLL per token, on expert episodes.

    A teacher that uses its hint has the lowest NLL.
    """
    prompts, world = examples.prompts, {WORLD_MODEL: params[WORLD_MODEL]}

    def foresee(episode: Episode) -> Program[list[float]]:
        current, scores = episode.initial_observation, []
        for history, response, step in prompts.replay(episode):
            imagined = prompts.chat.decode(
                (yield from WorldModel(prompts).predict(history, response))
            )
            scores.append(metrics.imagined_f1(prompts, current, imagined, step.observation))
            current = step.observation
        return scores

    scores = h.annotate("held_out", world, episodes, foresee, list[float])
    replays = [list(prompts.replay(episode)) for episode in episodes]
    actions = [[examples.imitation(h, a) for h, a, _ in steps] for steps in replays]
    states = [[examples.state(h, a.tokens, s.observation) for h, a, s in x] for x in replays]
    hinted = [[examples.hint(h, a.tokens, s.observation) for h, a, s in x] for x in replays]
    return {
        "policy_nll": h.nll(params[POLICY], actions),
        "world_model_nll": h.nll(params[WORLD_MODEL], states),
        "teacher_nll": h.nll(params[TEACHER], hinted),
        "delta_f1": metrics.mean(itertools.chain(*scores)),
    }


def _review(
    labeller: Labeller, episode: Episode, valued: Container[tuple[str, int]], max_steps: int
) -> Program[_Review]:
    """Replays an episode, and holds each imagined state against its draft's real outcome."""
    prompts, current = labeller.agent.prompts, episode.initial_observation
    scores, copies, changes, returns, steps = [], [], [], [], []
    last_revised = max((t for t, step in enumerate(episode.steps) if step.revised), default=0)
    for t, (history, executed, step) in enumerate(prompts.replay(episode)):
        draft, real, imagined = executed, step.observation, step.imagined
        if step.revised:
            draft = Response(step.draft_tokens or (), step.draft or "")
            real = (yield from step_in_fork(draft.action)).observation
        if (episode.task_id, t) in valued:
            kept = yield from labeller.monte_carlo_return(history, draft, max_steps - t)
            taken = yield from labeller.monte_carlo_return(history, executed, max_steps - t)
            returns.append((kept, taken))
            step = dataclasses.replace(step, gain=taken - kept)
        if imagined is None:
            imagined = prompts.chat.decode((yield from WorldModel(prompts).predict(history, draft)))
        elif (shown := prompts.shown(real)) != step.observation or step.revised:
            step = dataclasses.replace(step, draft_outcome=shown)

        steps.append(step)
        scores.append(metrics.imagined_f1(prompts, current, imagined, real))
        copies.append(metrics.imagined_f1(prompts, current, prompts.shown(current), real))
        marks = metrics.changed_tokens(*map(prompts.encode_observation, (current, real)))
        example = ExampleBuilder(prompts).state(history, draft.tokens, real)
        changes.append(example._replace(weights=[*marks, 0.0]))
        current = step.observation
        if t < last_revised:
            yield Act(step.action)
    reviewed = dataclasses.replace(episode, steps=tuple(steps))
    return _Review(reviewed, scores, copies, changes, returns, history.restarts)
