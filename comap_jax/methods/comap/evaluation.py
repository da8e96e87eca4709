"""COMAP's metrics for one stage.

The agent plays with no fork and no expert. What its drafts would have led to, and what its
reflections were worth, is found afterwards by replaying the recorded episodes.
"""

import dataclasses
import itertools
import random
from collections.abc import Container, Sequence
from typing import NamedTuple

from comap_jax.core import (
    POLICY,
    WORLD_MODEL,
    Act,
    Agent,
    Episode,
    Example,
    ExampleBuilder,
    Harness,
    History,
    Method,
    Program,
    Record,
    Response,
    RoleParams,
    Step,
    Tokens,
    WorldModel,
    metrics,
    step_in_fork,
)
from comap_jax.data.tasks import fixed_subset
from comap_jax.methods.comap.agent import TEACHER, ComapAgent, Teacher, world_state_gate
from comap_jax.methods.comap.labels import play_on
from comap_jax.methods.comap.losses import ComapExamples


class _Review(NamedTuple):
    episode: Episode
    """With each draft's real outcome, and each valued revision's gain."""
    scores: list[tuple[float, float]]
    """For each step, the Delta-F1 of the world model and of the echo template."""
    agreements: list[float]
    changes: list[Example]
    outcomes: list[tuple[bool, bool]]
    """For each valued step, whether the draft wins, and whether the reflected action does."""


@dataclasses.dataclass(frozen=True)
class ShuffledWorldModel(WorldModel):
    """A control: a world model that answers with what was imagined at some other step."""

    futures: Sequence[Tokens]

    def predict(
        self, history: History, action: Response, temperature: float = 0, top_p: float = 1
    ) -> Program[Tokens]:
        yield from ()
        return random.Random(repr((history.tokens, action.tokens))).choice(self.futures)


def evaluate(
    method: Method, tau_wm: float, params: RoleParams, split: str, tasks: Sequence[str]
) -> tuple[Record, list[Episode]]:
    """Returns a split's metrics and episodes, for the method's agent and for its drafts."""
    h, agent, values = method.harness, method.agent(""), method.config.values
    ways: Record = {}

    def play(name: str, player: Agent) -> list[Episode]:
        played = method.collect(
            f"{split}/{name}", params, [(t, 0) for t in tasks], lambda _: player
        )
        ways[name] = metrics.control(played, tasks, h.last_costs)
        return played

    episodes = play("drafts", Agent(agent.policy))
    if isinstance(agent, ComapAgent):
        episodes = play("lookahead", agent)
    record = method.episode_metrics(episodes)
    imagined = [step.imagined for e in episodes for step in e.steps if step.imagined is not None]
    if imagined and values["eval.controls"] and h.stage == method.stages(h.config)[-1]:
        shuffled = ShuffledWorldModel(agent.prompts, list(map(h.chat.encode, imagined)))
        play("other_step", dataclasses.replace(agent, world_model=shuffled))
        record["controls"] = ways

    by_task = {episode.task_id: episode for episode in episodes}
    chosen = fixed_subset(list(by_task), values["eval.reviewed_episodes"])
    differing = [
        (task, t) for task in chosen for t, s in enumerate(by_task[task].steps) if _differs(s)
    ]
    count = min(len(differing), values["eval.max_revisions"])
    valued = set(random.Random(h.seed("revisions", split)).sample(differing, count))
    reviews = h.rollout(
        f"{split}/review",
        params,
        [(task, 0) for task in chosen],
        lambda task, _: _review(agent, by_task[task], valued, h.max_steps),
        _Review,
        privileged=True,
    )
    kept_wins = sum(by_task[t].success for t in chosen for s in by_task[t].steps if not _differs(s))
    outcomes = [pair for review in reviews for pair in review.outcomes]
    adopted = (world_state_gate(score, tau_wm) for r in reviews for score in r.agreements)
    record |= {
        "draft_only_success_rate": ways["drafts"]["success_rate"],
        **metrics.with_floor([pair for review in reviews for pair in review.scores]),
        "change_nll": h.nll(params[WORLD_MODEL], [review.changes for review in reviews]),
        "adoption_ratio": metrics.mean(adopted),
        "revisions": sum(bool(step.revised) for e in episodes for step in e.steps),
        **metrics.revision_rates(outcomes, len(differing), kept_wins),
        "context_restarts": sum(list(agent.prompts.replay(e))[-1][0].restarts for e in episodes),
    }
    return record, list((by_task | {r.episode.task_id: r.episode for r in reviews}).values())


def held_out_losses(
    h: Harness, examples: ComapExamples, params: RoleParams, episodes: Sequence[Episode]
) -> Record:
    """Returns Delta-F1, and each role's NLL per token, on expert episodes.

    A teacher that reads its hint has the lowest NLL.
    """
    prompts, world = examples.prompts, {WORLD_MODEL: params[WORLD_MODEL]}

    def foresee(episode: Episode) -> Program[list[tuple[float, float]]]:
        current, scores = episode.initial_observation, []
        for history, response, step in prompts.replay(episode):
            imagined = prompts.chat.decode(
                (yield from WorldModel(prompts).predict(history, response))
            )
            scores.append(
                metrics.scores(prompts.env, current, step.action, imagined, step.observation)
            )
            current = step.observation
        return scores

    scores = h.annotate("held_out", world, episodes, foresee, list[tuple[float, float]])
    replays = [list(prompts.replay(episode)) for episode in episodes]
    actions = [[examples.imitation(h, a) for h, a, _ in steps] for steps in replays]
    states = [[examples.state(h, a.tokens, s.observation) for h, a, s in x] for x in replays]
    hinted = [[examples.hint(h, a.tokens, s.observation) for h, a, s in x] for x in replays]
    return {
        "policy_nll": h.nll(params[POLICY], actions),
        "world_model_nll": h.nll(params[WORLD_MODEL], states),
        "teacher_nll": h.nll(params[TEACHER], hinted),
        **metrics.with_floor(list(itertools.chain(*scores))),
    }


def _differs(step: Step) -> bool:
    return step.refined not in (None, step.draft)


def _review(
    agent: Agent, episode: Episode, valued: Container[tuple[str, int]], max_steps: int
) -> Program[_Review]:
    """Replays an episode. The branch that it did not take is played on by the same agent."""
    prompts, current = agent.prompts, episode.initial_observation
    review, steps = _Review(episode, [], [], [], []), []
    last = max((t for t, step in enumerate(episode.steps) if _differs(step)), default=0)
    for t, (history, executed, step) in enumerate(prompts.replay(episode)):
        draft, real, imagined = executed, step.observation, step.imagined
        if step.revised:
            draft = Response(step.draft_tokens or (), step.draft or "")
            real = (yield from step_in_fork(draft.action)).observation
        if (episode.task_id, t) in valued:
            other = (
                draft if step.revised else prompts.without_thought(Response((), step.refined or ""))
            )
            won, _ = yield from play_on(agent, history, other, max_steps - t)
            review.outcomes.append(
                (won, episode.success) if step.revised else (episode.success, won)
            )
            step = dataclasses.replace(step, gain=episode.success - won) if step.revised else step
        if imagined is None:
            imagined = prompts.chat.decode((yield from WorldModel(prompts).predict(history, draft)))
        elif (shown := prompts.shown(real)) != step.observation or step.revised:
            step = dataclasses.replace(step, draft_outcome=shown)

        steps.append(step)
        review.scores.append(metrics.scores(prompts.env, current, draft.action, imagined, real))
        review.agreements.append(
            (yield from Teacher(prompts, real).agreement(history, current, draft, imagined))
        )
        marks = metrics.changed_tokens(*map(prompts.encode_observation, (current, real)))
        example = ExampleBuilder(prompts).state(history, draft.tokens, real)
        review.changes.append(example._replace(weights=[*marks, 0.0]))
        current = step.observation
        if t < last:
            yield Act(step.action)
    return review._replace(episode=dataclasses.replace(episode, steps=tuple(steps)))
