"""What is not the paper's: labels from forks, probes, patience and calibration."""

import dataclasses
import random

import pytest

from comap_jax.core import AskExpert, Start, metrics
from comap_jax.data.demonstrations import demonstrate
from comap_jax.errors import EnvFault
from comap_jax.methods.comap.extensions import calibration, probes
from comap_jax.methods.comap.extensions.relabelling import Relabeller
from comap_jax.methods.comap.rollouts import Collector, Transition
from tests import scripted
from tests.methods.comap.corridor import comap
from tests.scripted import ENV, REJECTED, Corridor, drive, says

EPISODES = [demonstrate(ENV, task, 20, noise=0.2) for task in ENV.tasks("train")[:30]]


def extended(draft, replies=(), **rounds):
    """Extends a step in cell 1, which was reached from cell 0."""
    method, game = comap(rounds=rounds), Corridor(1)
    (extend,) = Relabeller(method.training_agent(), method.config).extensions()
    history, action = method.prompts.start("cell 0"), method.prompts.encode_action(draft)
    step = Transition(history, "cell 1", action, (), None, action)
    step, requests = drive(extend(step, ["cell 0", "cell 1"], 9), replies, game)
    asked = any(isinstance(request, AskExpert) for request in requests)
    assert game.cell == 1 and asked == (rounds.get("labels") == "expert")
    return step


def revision(*args, **rounds):
    return (found := extended(*args, **rounds).revision) and found.action


def test_the_expert_revises_a_draft_with_a_lower_return():
    assert [revision(draft, labels="expert") for draft in ("walk", "wait")] == [None, "right"]
    assert extended("walk", labels="expert").imitate.action == "right"


@pytest.mark.parametrize(
    ("draft", "others", "expected"),
    [
        ("right", [], None),
        ("jump", ["right"], "right"),
        ("wait", ["right"], "right"),
        ("jump", ["jump", "fly", "walk"], "walk"),
        ("jump", ["wait", "fly", "jump"], None),
    ],
)
def test_hindsight_revises_a_wasted_draft_to_a_fruitful_action(draft, others, expected):
    assert revision(draft, map(says, others), labels="hindsight") == expected


@pytest.mark.parametrize(("yes", "no", "expected"), [(0.9, 0.1, "right"), (0.1, 0.9, None)])
def test_the_policy_can_judge_two_accepted_outcomes(yes, no, expected):
    replies = [says("right"), says("yes", q=yes), says("no", q=no)]
    assert revision("left", replies, labels="hindsight", judge="policy") == expected


@pytest.mark.parametrize(
    ("observation", "seen", "expected"),
    [("c", "ab", False), ("b", "ab", True), ("a", "ab", False), ("b", "aba", True)],
)
def test_nothing_new(observation, seen, expected):
    assert metrics.nothing_new(observation, list(seen)) == expected


def test_a_rounds_probes_teach_how_their_outcomes_begin():
    step = extended("wait", map(says, ["jump", "wait", "right", "jump"]), probes=4)
    assert [(a.action, seen) for a, seen in step.probes] == [
        ("jump", REJECTED),
        ("right", "cell 2"),
    ]
    method = comap(**{"method.hint_share": 0.0})
    _, *taught = method.new_examples().for_world_model(step)
    expected = [method.prompts.encode_observation(seen)[:1] for seen in (REJECTED, "cell 2")]
    assert [example.target for example in taught] == expected


def test_patience_ends_an_episode_that_goes_nowhere():
    method, actions = comap("no_distillation"), ["wait", "right", "wait", "wait"]
    replies = [reply for action in actions for reply in (says(action), says("a"), says(""))]
    collector = Collector(method.training_agent(), method.settings, max_steps=9, patience=2)
    rollout, _ = drive(collector.collect_rollout("cell 0", random.Random()), replies, Corridor())
    assert [step.executed.action for step in rollout.steps] == actions


def replayed(episode):
    prompts, game = scripted.agent().prompts, ENV.start(episode.task_id)
    actions = (prompts.encode_action(step.action).tokens for e in EPISODES for step in e.steps)
    program = probes.replay(prompts, episode, probes.NearMisses(actions), 6, random.Random(0))

    def started():
        assert next(program) == Start(episode.task_id)
        request = program.send(game.observation)
        while True:
            try:
                request = program.send((yield request))
            except StopIteration as end:
                return end.value

    return drive(started(), game=game)[0]


def test_near_misses_have_the_games_own_outcomes_and_both_kinds_occur():
    rejected = []
    for episode in EPISODES[:10]:
        game = ENV.start(episode.task_id)
        for step, tried in zip(episode.steps, replayed(episode), strict=True):
            actions = [other.action for other, _ in tried]
            assert len({*actions, step.action}) == len(actions) + 1
            for other, outcome in tried:
                assert outcome == game.fork().step(other.action).observation
                rejected.append(ENV.is_rejection(outcome))
            game.step(step.action)
    assert 0.3 < sum(rejected) / len(rejected) < 0.9


def test_probing_stops_where_the_game_departs_from_the_record():
    first, second, *rest = EPISODES[0].steps
    steps = first, dataclasses.replace(second, observation="Something else."), *rest
    assert len(replayed(dataclasses.replace(EPISODES[0], steps=steps))) == 2


def test_a_fault_ends_an_episodes_probes_and_not_the_run():
    prompts = scripted.agent().prompts
    program = probes.replay(prompts, EPISODES[0], probes.NearMisses([]), 1, random.Random(0))
    next(program)
    with pytest.raises(StopIteration) as end:
        program.throw(EnvFault("The simulator died."))
    assert end.value.value == []


def test_a_lost_task_weighs_more_than_a_saved_one():
    drafts = {"kept": True, "lost": True, "saved": False, "also saved": False, "failed": False}
    wins = {**drafts, "lost": False, "saved": True, "also saved": True, "no draft": True}
    assert [calibration.worth(drafts, wins, harm) for harm in (1, 3)] == [1, -1]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (lambda p, q: 5 - abs(p - 0.4) - abs(q - 0.9), (0.4, 0.9)),
        (lambda p, q: 1, (0.8, 1.0)),
        (lambda p, q: 0, (1.0, 1.0)),
        (lambda p, q: -p, (1.0, 1.0)),
    ],
)
def test_calibration_takes_the_strictest_of_the_best_gates_or_never_revises(value, expected):
    gate = calibration.calibrate(lambda gate: value(*gate.values()), 0.6)
    assert gate == dict(zip(("method.tau_p", "method.tau_q"), expected, strict=True))
