"""What the world model and the policy learn in a round."""

import dataclasses
import types

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, log_softmax

from comap_jax import make_env
from comap_jax.config import resolve
from comap_jax.configs import smoke
from comap_jax.core import Source, UserError
from comap_jax.methods.comap_search import ComapSearch
from comap_jax.methods.comap_search.train import _with_outcomes
from comap_jax.methods.comap_search.world_model import OutcomeLoss
from comap_jax.runner import build, stored
from tests.methods.comap_search.corridor import PARAMS, searching
from tests.scripted import walk
from tests.tampered import tamper
from tests.trained import taught

ROUND = {"self_imitation.steps": 8, "comap_search": {"exploration": 0.0, "imagined_tasks": 2}}


def learned(episode, *ablations):
    method = searching(*ablations)
    method.learn_steps([], [episode], method.config.comap_search.world_model)
    return method.harness.backend.fits[0].data[0]


def test_every_step_teaches_its_state_and_its_outcome_before_and_after_it():
    steps = learned(walk(["jump", "right", "right", "right"]))
    assert [example.term for example in steps[0]] == ["state", "outcome", "outcome"]
    # The bits are rejected, done and won.
    assert [early.target for _, early, _ in steps] == [(1,), (0,), (0,), (6,)]
    assert [early.value for _, early, _ in steps] == pytest.approx([0.729, 0.81, 0.9, 1])
    assert [early.tags for _, early, _ in steps] == [[0], [0], [0], [1]]
    state, early, late = steps[-1]
    assert (early.prompt, late.prompt) == (state.prompt, state.prompt + state.target)


def test_a_lost_episode_teaches_too_and_changed_tokens_weigh_most():
    (waited, early, _), (moved, *_) = learned(walk(["wait", "right"]))
    assert early.target == (0,) and set(waited.weights) == {0.3}
    assert sorted(set(moved.weights)) == [0.3, 1]


def ending(**flags):
    episode = walk(["wait", "right"])
    last = dataclasses.replace(episode.steps[-1], **flags)
    return dataclasses.replace(episode, steps=(episode.steps[0], last))


@pytest.mark.parametrize(
    ("flags", "values", "end"),
    [
        ({"done": True}, [0, 0], 2),
        ({"done": False}, [0.45, 0.5], 0),
        ({"done": True, "truncated": True}, [0.45, 0.5], 0),
    ],
)
def test_only_a_real_end_is_a_dead_end_and_a_cut_goes_on_from_the_models_value(flags, values, end):
    """The scripted value is one half."""
    steps = learned(ending(**flags))
    assert [early.value for _, early, _ in steps] == pytest.approx(values)
    assert steps[-1][1].target == (end,)


def test_untrained_heads_are_not_asked_for_the_value_of_a_cut():
    method = searching()
    method.harness.stage = "warm_start"
    cut, _ = method.bootstrapped([], [ending(), _with_outcomes(walk(["right"] * 3))])
    assert cut.steps[-1].info["beyond"] == pytest.approx((0.81 + 0.9 + 1) / 5)
    assert not method.harness.backend.requests


def test_where_the_agent_forgets_a_rejected_step_the_world_model_learns_without_it():
    method = searching(**{"prompt.markov": False, "lookahead.forget_rejected": True})
    method.learn_steps(
        [], [walk(["jump", "right", "right"])], method.config.comap_search.world_model
    )
    rejected, first, second = (step[0].history for step in method.harness.backend.fits[0].data[0])
    assert rejected == first != second


def test_the_control_with_no_world_model_learns_the_heads_alone():
    assert [[e.term for e in step] for step in learned(walk(["right"]), "no_world_model")] == [
        ["outcome"]
    ]


def test_the_loss_against_a_plain_one():
    rng = np.random.default_rng(0)
    heads = rng.normal(size=6)
    logits = np.stack([[9, 0, 0, 0, 0, 0], rng.normal(0, 0.1, 6)])  # Sure, and unknowable.
    outputs = types.SimpleNamespace(
        batch=types.SimpleNamespace(targets=np.array([5]), weights={"outcome": 1.0}),
        values=np.array([0.3]),
        tags=np.array([heads[5] - heads[0] + 0.5]),
        logits_of=lambda tokens: jnp.array([heads]),
        mean=lambda term, each: each(jnp.array(logits), jnp.array([1, 1])).mean(),
    )
    p, y = expit(heads[1:5] - heads[0]), np.array([1, 0, 1, 0.3])
    outcome = -(y * np.log(p) + (1 - y) * np.log(1 - p)).sum() + 0.5**2 / 2
    state = -log_softmax(logits, -1)[:, 1] @ [1, 0.1] / 2
    loss, _ = OutcomeLoss(tuple(range(6)), 1.5, 0.2)(outputs)
    assert float(loss) == pytest.approx(state + 0.2 * outcome, rel=1e-5)


@pytest.mark.parametrize(
    ("ablations", "phases", "wins"),
    [
        ((), ["world_model", "policy"], 4),
        (["no_reanalysis"], ["world_model", "policy"], 2),
        (["frozen_world_model"], ["policy"], 4),
    ],
)
def test_imagined_wins_are_distilled_at_no_real_cost(ablations, phases, wins):
    method = searching(*ablations, **ROUND)
    params, fits = method.train_round(1, PARAMS), method.harness.backend.fits
    assert params["world_model"] + params["policy"] == phases
    assert method.harness.costs.env_steps == 3
    # One demonstration, one real win, and the imagined ones.
    assert [action for _, _, action in taught(fits[-1].data)] == ["right"] * 3 * wins


def test_an_imagined_round_plays_nothing_and_trains_the_policy_alone():
    method = searching(**ROUND, **{"self_imitation.rounds": 1, "comap_search.imagined_rounds": 1})
    assert method.stages(method.config) == ["warm_start", "round_1", "round_2"]
    params, fits = method.train_round(2, PARAMS), method.harness.backend.fits
    assert params["world_model"] + params["policy"] == ["policy"]
    assert method.harness.costs.env_steps == 0
    assert len(taught(fits[-1].data)) == 3 * (1 + 2)  # The demonstration and two imagined wins.


def test_an_imagined_round_with_nothing_to_search_is_refused():
    keys = {
        "method.name": "comap_search",
        "comap_search": {"imagined_rounds": 1, "imagined_tasks": 0},
    }
    with pytest.raises(UserError, match="imagined_tasks"):
        ComapSearch.validate(resolve(keys), make_env("household"))


def test_a_lost_episode_is_searched_again_and_its_own_steps_are_not_imitated():
    method = searching(**{"comap_search.imagined_tasks": 0})
    wins = method.reanalyse(PARAMS, [walk(["right", "wait"])])
    lessons = sorted(len(taught([method.examples.actions(win)])) for win in wins)
    assert (sorted(len(win.steps) for win in wins), lessons) == ([3, 3], [2, 3])


def test_only_the_latest_steps_are_kept():
    method = searching(**{"comap_search.transitions": 4})
    for actions in ["left"] * 3, ["wait"] * 2, ["right"] * 2:
        method.learn_steps([], [walk(actions)], method.config.comap_search.world_model)
    assert [len(episode) for episode in method.harness.backend.fits[-1].data] == [2, 2]


@pytest.mark.parametrize("name", ["comap_search", "self_imitation"])
def test_training_and_evaluation_use_no_fork_no_expert_and_no_list_of_actions(name):
    config, env = resolve(smoke.get_config(), {"method.name": name}), make_env("household")
    shown = build.load_demonstrations(config, env)[:20]
    tamper(env)
    method, params, _ = build.build_method(config, env, None, None, shown)
    for method.harness.stage in "warm_start", "round_1":
        params = method.train(method.harness.stage, params)
    _, episodes = method.evaluate(params, "tuning", env.tasks("tuning")[:4])
    assert len(episodes) == 4 and not method.harness.faults


def test_tasks_that_open_alike_are_explored_differently():
    method = searching(**{"comap_search.exploration": 0.9})
    tasks = method.harness.env.tasks("train")
    episodes = [e for n in range(3) for e in method.play_batch(PARAMS, [(t, n) for t in tasks])]
    assert len({tuple(step.action for step in e.steps) for e in episodes}) > 3


@pytest.mark.parametrize(
    ("theirs", "roles"),
    [
        ({"method.name": "comap"}, ["policy"]),
        ({"method.ablations": ["no_world_model"]}, ["policy"]),
        ({"method.ablations": ["no_reanalysis"]}, ["policy", "world_model"]),
    ],
)
def test_only_a_world_model_that_has_learned_the_same_is_inherited(theirs, roles):
    ours = resolve(smoke.get_config(), {"method.name": "comap_search"})
    other = resolve(ours, theirs)
    source = Source(config=other.values, plan=stored.plan_of(other), stage="warm_start")
    start = ComapSearch.init_from(ours, source)
    assert (list(start.roles), start.counts_as_finished) == (roles, len(roles) == 2)
