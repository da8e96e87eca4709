"""The policy, the world models and the reflector, and the loop that plays an agent."""

import dataclasses
import math

import pytest

from comap_jax.core import ExampleBuilder, Policy, run_episode
from comap_jax.core.agent import PromptedWorldModel
from tests import scripted
from tests.scripted import Corridor, chat, drive, says


@pytest.fixture(scope="module")
def agent():
    return scripted.agent()


@pytest.mark.parametrize(
    ("sampling", "replies", "action"),
    [
        ({"temperature": 0.7}, ["", "look"], "look"),
        ({"temperature": 0.7}, ["", ""], ""),
        ({"temperature": 0.0}, [""], ""),
        ({"temperature": 0.7, "on_policy": True}, [""], ""),
    ],
)
def test_a_reply_with_no_action_is_sampled_once_more(agent, sampling, replies, action):
    policy = Policy(agent.prompts, **sampling)
    response, requests = drive(policy.sample(agent.prompts.start("cell 0")), map(says, replies))
    assert response.action == action
    assert {request.tempered for request in requests} == {policy.on_policy}


def test_the_world_model_is_asked_what_it_is_taught(agent):
    history, action = agent.prompts.start("cell 0"), agent.prompts.encode_action("right")
    imagined, (request,) = drive(agent.world_model.predict(history, action), [says("cell 1")])
    example = ExampleBuilder(agent.prompts).state(history, action.tokens, "cell 1")
    assert (request.role, request.temperature) == ("world_model", 0)
    assert (request.prompt, imagined) == (example.history + example.prompt, example.target[:-1])


def test_a_prompted_world_model_reads_the_policys_examples(agent):
    policy = dataclasses.replace(agent.policy, few_shot_prefix=chat().encode("An example. "))
    role, prompt = PromptedWorldModel(agent.prompts, policy).prompt(agent.prompts.start("Go."), ())
    assert role == "policy" and "An example. Go." in chat().decode(prompt)


def test_the_reflectors_confidence_reads_the_action_alone():
    agent = scripted.agent(**{"prompt.thoughts": True})
    history, draft = agent.prompts.start("cell 0"), agent.prompts.encode_action("left")
    thought, action = says("Thought: hm\nAction:", q=0.1), says(" right", p=0.6, q=0.8)
    reply = action._replace(tokens=thought.tokens + action.tokens)
    reply = reply._replace(log_probs=thought.log_probs + (math.log(0.8),) * len(action.tokens))

    (p, refined, q, _), _ = drive(agent.reflector.reflect(history, draft, (), 0.5), [reply])
    assert (p, refined.action, q) == (0.6, "right", pytest.approx(0.8))
    assert drive(agent.reflector.reflect(history, draft, (), 0.6), [reply])[0].refined is None


@pytest.mark.parametrize(
    ("limit", "patience", "length", "won"), [(9, 9, 3, True), (2, 9, 2, False), (9, 1, 1, False)]
)
def test_an_episode_ends_with_its_game_at_the_limit_or_when_it_is_given_up(
    agent, limit, patience, length, won
):
    program = run_episode(agent, "t", "cell 0", limit, lambda steps: len(steps) == patience)
    episode, _ = drive(program, [says("right")] * length, Corridor())
    assert (len(episode.steps), episode.success, episode.reward) == (length, won, won)
