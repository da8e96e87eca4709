import dataclasses
import random

import pytest

from comap_jax.data.demonstrations import demonstrate
from comap_jax.errors import EnvFault
from comap_jax.inference.requests import Start
from comap_jax.methods.comap.extensions import probes
from comap_jax.methods.comap.lessons import ComapExamples
from tests import scripted
from tests.scripted import ENV, drive

EPISODES = [demonstrate(ENV, task, 20, noise=0.2) for task in ENV.tasks("train")[:30]]


def replayed(episode, count=6):
    transcript = scripted.agent().transcript
    actions = (transcript.encode_action(step.action).tokens for e in EPISODES for step in e.steps)
    program = probes.replay(
        transcript, episode, probes.NearMisses(actions), count, random.Random(0)
    )

    def started():
        assert next(program) == Start(episode.task_id)
        request = program.send(game.observation)
        while True:
            try:
                request = program.send((yield request))
            except StopIteration as end:
                return end.value

    game = ENV.start(episode.task_id)
    return drive(started(), game=game)[0]


def test_probes_have_the_games_own_outcomes_and_both_kinds_occur():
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


def test_each_steps_probes_join_its_own_lesson():
    agent, episode = scripted.agent(method={"hint_share": 0.0}), EPISODES[0]
    write, found = (
        ComapExamples(agent.transcript, agent.config.method, random.Random()),
        replayed(episode),
    )
    plain, probed = write.from_episode(episode, True, True), write.probed(episode, True, found[:2])
    assert probed[2:] == plain[2:]
    for before, after, tried in zip(plain, probed, found[:2], strict=False):
        added = after[len(before) :]
        assert {example.history for example in after} == {before[0].history}
        assert (
            [e.target for e in added] == [agent.transcript.encode_observation(o)[:1] for _, o in tried] != []
        )


def test_a_fault_ends_an_episodes_probes_and_not_the_run():
    transcript = scripted.agent().transcript
    program = probes.replay(transcript, EPISODES[0], probes.NearMisses([]), 1, random.Random(0))
    next(program)
    with pytest.raises(StopIteration) as end:
        program.throw(EnvFault("The simulator died."))
    assert end.value.value == []
