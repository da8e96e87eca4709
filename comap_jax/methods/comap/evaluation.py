"""COMAP's figures for one stage.

The agent plays with no fork and no expert. What its drafts would have led to, and what its
revisions were worth, is found afterwards by replaying the recorded episodes.
"""

import dataclasses
import functools
import itertools
import random
from collections.abc import Container, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from comap_jax.config import ablated
from comap_jax.data.episodes import Episode
from comap_jax.data.transcript import Utterance
from comap_jax.data.trees import Example
from comap_jax.evaluation import metrics
from comap_jax.inference.requests import Act, Program
from comap_jax.methods.comap import controls
from comap_jax.methods.comap.agent import POLICY, TEACHER, WORLD_MODEL, Agent, players
from comap_jax.methods.comap.gates import adoption_threshold, world_state_gate
from comap_jax.methods.comap.lessons import LessonWriter
from comap_jax.methods.comap.lookahead import Searcher
from comap_jax.methods.comap.returns import try_out, value
from comap_jax.methods.teaching import annotate
from comap_jax.training.checkpoints import State
from comap_jax.workdir import Record

if TYPE_CHECKING:
    from comap_jax.methods.comap.stages import Comap


class _Review(NamedTuple):
    accuracies: list[float]
    changes: list[Example]
    returns: list[tuple[float, float]]
    restarts: int
    copies: Sequence[float] = ()
    """The accuracies of a world model that repeats the last observation."""
    episode: Episode | None = None
    """With each draft's real outcome, and each valued revision's gain."""


def evaluation_agent(method: "Comap") -> Searcher:
    return method.actor(method.config.eval)


def evaluate(
    method: "Comap", state: State, split: str, tasks: Sequence[str]
) -> tuple[Record, list[Episode]]:
    """Returns a split's figures and episodes. After the warm start, drafts are all there is."""
    h, agent = method.harness, evaluation_agent(method)
    episodes = drafts = method.play(f"{split}/drafts", state, tasks, agent, at_once=True)
    compared = {"drafts": controls.figures(tasks, drafts, h.last_costs)}
    looks = h.stage != "warm_start" and not ablated(h.config.method, "no_reflection")
    if looks:
        episodes = method.play(f"{split}/lookahead", state, tasks, agent)
    task_figures = method.task_figures(episodes)
    if looks and h.config.eval.controls and h.stage == method.stages(h.config)[-1]:
        for name, variant in controls.variants(agent, episodes, h.config.method).items():
            played = method.play(f"{split}/{name}", state, tasks, variant)
            compared[name] = controls.figures(tasks, played, h.last_costs)
        task_figures["controls"] = compared

    revised = [(e.task_id, t) for e in episodes for t, step in enumerate(e.steps) if step.revised]
    count = min(len(revised), h.config.eval.max_revisions)
    valued = set(random.Random(h.seed("revisions", split)).sample(revised, count))
    by_task, write = {episode.task_id: episode for episode in episodes}, method.writer()
    reviews = h.play(
        f"{split}/review",
        players(state),
        [(task, 0) for task in by_task],
        lambda task, _: _review(agent, write, by_task[task], valued, h.max_steps),
        privileged=True,
        kind=_Review,
    )
    accuracies = np.array([f1 for review in reviews for f1 in review.accuracies])
    adopted = np.asarray(world_state_gate(accuracies, adoption_threshold(h.config.method)))
    record = {
        **task_figures,
        "draft_only_success_rate": metrics.success_rate(drafts, tasks),
        "delta_f1": metrics.mean(accuracies),
        "copy_delta_f1": metrics.mean(f1 for review in reviews for f1 in review.copies),
        "change_nll": h.trainer.nll(state[WORLD_MODEL], [review.changes for review in reviews]),
        "adoption_ratio": metrics.mean(adopted),
        "revisions": len(revised),
        **metrics.revision_rates([pair for review in reviews for pair in review.returns]),
        "context_restarts": sum(review.restarts for review in reviews),
    }
    by_task |= {r.episode.task_id: r.episode for r in reviews if r.episode}
    return record, list(by_task.values())


def held_out_losses(method: "Comap", state: State, episodes: Sequence[Episode]) -> Record:
    """Delta-F1, and each role's NLL per token, on expert episodes.

    A teacher that uses its hint has the lowest NLL.
    """
    foresee = functools.partial(_foresee, evaluation_agent(method))
    world = {WORLD_MODEL: state[WORLD_MODEL]}
    accuracies = annotate(method.harness, "held_out", world, foresee, list[float], episodes)
    write, nll = method.writer(), method.harness.trainer.nll
    replays = [list(method.transcript.replay(episode)) for episode in episodes]
    actions = [[write.imitation(h, a) for h, a, _ in steps] for steps in replays]
    states = [[write.state(h, a.tokens, s.observation) for h, a, s in steps] for steps in replays]
    hinted = [[write.hint(h, a.tokens, s.observation) for h, a, s in steps] for steps in replays]
    return {
        "policy_nll": nll(state[POLICY], actions),
        "world_model_nll": nll(state[WORLD_MODEL], states),
        "teacher_nll": nll(state[TEACHER], hinted),
        "delta_f1": metrics.mean(itertools.chain(*accuracies)),
    }


def _foresee(agent: Agent, episode: Episode) -> Program[list[float]]:
    """Returns the accuracy of what is imagined for each of an episode's own actions."""
    current, accuracies = episode.initial_observation, []
    for history, reply, step in agent.transcript.replay(episode):
        imagined = agent.transcript.chat.decode((yield from agent.imagine(history, reply)))
        accuracies.append(agent.accuracy(current, imagined, step.observation))
        current = step.observation
    return accuracies


def _review(
    agent: Agent,
    write: LessonWriter,
    episode: Episode,
    valued: Container[tuple[str, int]],
    max_steps: int,
) -> Program[_Review]:
    """Replays an episode, and holds each imagined state against its draft's real outcome."""
    transcript, current = agent.transcript, episode.initial_observation
    accuracies, copies, changes, returns, steps = [], [], [], [], []
    last_revised = max((t for t, step in enumerate(episode.steps) if step.revised), default=0)
    for t, (history, executed, step) in enumerate(transcript.replay(episode)):
        draft, real, imagined = executed, step.observation, step.imagined
        if step.revised:
            draft = Utterance(step.draft_tokens or (), step.draft or "")
            real = yield from try_out(draft.action)
        if (episode.task_id, t) in valued:
            kept = yield from value(agent, history, draft, max_steps - t)
            taken = yield from value(agent, history, executed, max_steps - t)
            returns.append((kept, taken))
            step = dataclasses.replace(step, gain=taken - kept)
        if imagined is None:
            imagined = transcript.chat.decode((yield from agent.imagine(history, draft)))
        elif (shown := transcript.shown(real)) != step.observation or step.revised:
            step = dataclasses.replace(step, draft_outcome=shown)

        steps.append(step)
        accuracies.append(agent.accuracy(current, imagined, real))
        copies.append(agent.accuracy(current, transcript.shown(current), real))
        marks = metrics.changed_tokens(transcript.observe(current), transcript.observe(real))
        changes.append(write.state(history, draft.tokens, real)._replace(weights=[*marks, 0.0]))
        current = step.observation
        if t < last_revised:
            yield Act(step.action)
    reviewed = dataclasses.replace(episode, steps=tuple(steps))
    return _Review(accuracies, changes, returns, history.restarts, copies, reviewed)
