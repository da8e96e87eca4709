"""What one round asks and teaches, and that each ablation removes its own part alone."""

import pytest

from comap_jax.config import resolve
from comap_jax.core import Source
from comap_jax.errors import UserError
from comap_jax.methods.comap import Comap
from comap_jax.methods.comap.config import ABLATIONS
from comap_jax.runner.stored import plan_of
from tests.methods.comap.corridor import PARAMS, comap, one_round, text
from tests.scripted import chat

WORLD = {"state", "distillation"}
OFFLINE, ONLINE = {"imitation", "ref_action", "ref_head"}, {"reflection", "refinement"}
ALL = WORLD | OFFLINE | ONLINE


def reflected_on(seen):
    (example,) = seen.of("refinement")
    return text(example.prompt).split("\n")[1]


def test_a_round_has_every_term_and_trains_every_role():
    seen = one_round()
    assert list(seen.requests) == ["draft", "imagine", "reflect", "sample", "teach"]
    assert seen.terms == ALL
    assert [weights[-1] for weights in seen.params.values()] == ["policy", *["world_model"] * 2]
    assert seen.fits["world_model"].decay == 0.99


@pytest.mark.parametrize(("p", "target", "label"), [(0.1, "wait", 0), (0.9, "right", 1)])
def test_the_label_is_the_gates_own_decision(p, target, label):
    seen = one_round(p=p)
    (action,), (head,) = seen.of("reflection"), seen.of("refinement")
    assert (text(action.target), head.target, head.prompt) == (target, (label,), action.prompt)


@pytest.mark.parametrize(
    ("p", "action", "state"), [(0.1, "wait", "cell 0"), (0.9, "right", "cell 1")]
)
def test_the_executed_action_is_distilled_along_the_students_sample(p, action, state):
    seen = one_round(p=p)
    (real,), (distilled,) = seen.of("state"), seen.of("distillation")
    assert (text(real.prompt), text(real.target)) == (action, state)
    assert (distilled.prompt, text(distilled.target)) == (real.prompt, "a sample")
    assert state in text(distilled.teacher_prompt)


def test_distillation_can_follow_the_real_state():
    seen = one_round(**{"method.distill_prefix": "real"})
    assert text(seen.of("distillation")[0].target) == "cell 0" and "sample" not in seen.requests


def test_training_reads_the_very_tokens_that_acting_read():
    seen = one_round()
    for term, request in (
        ("reflection", "reflect"),
        ("state", "imagine"),
        ("distillation", "sample"),
    ):
        (example,) = seen.of(term)
        assert example.history + example.prompt == seen.requests[request].prompt
        assert example.target[-1] in chat().stop_ids
    (example,) = seen.of("distillation")
    assert example.history + example.teacher_prompt == seen.requests["teach"].prompt


@pytest.mark.parametrize(
    ("imagined", "taught", "expected"),
    [
        ("a lion", "a lion", "a lion"),
        ("a lion", "cell 0", "cell 0"),
        ("cell 0!", "a wall", "cell 0"),
    ],
)
def test_the_world_state_gate_holds_the_student_against_the_teacher(imagined, taught, expected):
    assert reflected_on(one_round(imagined=imagined, taught=taught)) == expected


def test_another_actions_outcome_never_stands_in_for_the_drafts():
    seen = one_round(imagined="a lion", p=0.9)
    assert reflected_on(seen) == "a lion" and "teach" not in seen.requests


def test_the_rationale_is_read_and_gets_no_loss():
    seen = one_round(p=0.9, **{"method.rationale": True})
    (action,), (head,) = seen.of("reflection"), seen.of("refinement")
    assert text(action.prompt).endswith("Thought: right\nAction:")
    assert action.history + action.prompt == seen.requests["reflect"].prompt
    assert text(head.prompt).endswith("Thought:") and text(action.target).strip() == "right"


def test_the_releases_variant_learns_from_wins_alone_and_trains_the_draft():
    lost, won = (one_round(p=0.9, start=s, **{"rounds.labels": "success"}) for s in (0, 2))
    assert (lost.terms, won.terms) == (WORLD | OFFLINE, ALL | {"own_action"})
    (own,) = won.of("own_action")
    assert (own.prompt, text(own.target), own.weights[0]) == ((), "right", 1.5)
    assert len(won.of("reflection")) == 2


REMOVED = {
    "no_reflection_init": {"ref_action", "ref_head"},
    "no_online_reflection": ONLINE,
    "no_reflection": ONLINE | {"ref_action", "ref_head"},
    "frozen_world_model": WORLD,
    "no_distillation": {"distillation"},
    "distillation_control": {"distillation"},
    "off_policy_world_model": {"distillation"},
}


@pytest.mark.parametrize("name", ABLATIONS)
def test_an_ablation_removes_no_other_term(name):
    assert one_round(name).terms == ALL - REMOVED.get(name, set())


@pytest.mark.parametrize("name", ["no_reflection", "no_reflection_init"])
def test_ablations_that_remove_a_stage(name):
    method = one_round(name).method
    assert method.stages(method.config) == ["warm_start", "round_1", "round_2"]


@pytest.mark.parametrize("joint", [False, True])
def test_no_expert_sft_leaves_the_policy_untrained_and_still_warms_up_the_world_model(joint):
    sizes = {"warm_start.joint": joint, "warm_start.rollouts": 0, "method.hint_share": 0.0}
    method = comap("no_expert_sft", **sizes)
    assert method.warm_start(PARAMS)["policy"] is PARAMS["policy"]
    (fit,) = method.harness.backend.fits
    assert {e.term for episode in fit.data for step in episode for e in step} == {"state"}


@pytest.mark.parametrize("name", ["no_expert_sft", "no_world_model_warm_up"])
def test_an_ablated_warm_start_is_not_taken_from_a_whole_one(name):
    whole, ablated = comap().config, comap(name).config
    Comap.init_from(ablated, Source("warm_start", plan_of(ablated), ablated.values))
    with pytest.raises(UserError, match=f"which {name} rules out"):
        Comap.init_from(ablated, Source("warm_start", plan_of(whole), whole.values))


def test_no_future_state():
    seen = one_round("no_future_state", p=0.9)
    assert list(seen.requests) == ["draft", "reflect", "sample"] and reflected_on(seen) == ""


def test_no_action_gate():
    assert text(one_round("no_action_gate", p=0.0).of("state")[0].prompt) == "right"


def test_no_world_state_gate():
    assert reflected_on(one_round("always_imagined", imagined="a lion")) == "a lion"
    real = one_round("always_real", imagined="a lion", taught="a lion")
    assert reflected_on(real) == "cell 0" and "a lion" in text(real.requests["reflect"].prompt)


@pytest.mark.parametrize(
    ("ablations", "expected"),
    [
        ((), (1, 0.5)),
        (["no_real_state_loss"], (0, 0.5)),
        (["no_distillation"], (1, 0)),
        (["distillation_control"], (1.5, 0)),
    ],
)
def test_the_weights_of_the_world_models_terms(ablations, expected):
    loss = one_round(*ablations).fits["world_model"].loss
    assert (loss.state_weight, loss.eta) == expected


def test_an_off_policy_world_model_learns_demonstrations_in_place_of_play():
    states = one_round("off_policy_world_model").of("state")
    assert [text(example.target) for example in states] == ["cell 1", "cell 2", "cell 3"]


@pytest.mark.parametrize(("ablations", "fits"), [((), 2), (["no_world_model_warm_up"], 1)])
def test_no_world_model_warm_up(ablations, fits):
    method = one_round(*ablations).method
    method.harness.backend.fits.clear()
    params = method.warm_start({"policy": [], "world_model": []})
    assert len(method.harness.backend.fits) == fits
    assert bool(params["world_model"]) == (fits == 2) and params["teacher"] == params["world_model"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"ablations": ("no_reflexion",)}, "Did you mean 'no_reflection'"),
        ({"ablations": ("always_real", "always_imagined")}, "cannot hold both"),
        ({"ablations": ("no_reflection",), "name": "sft"}, "sft"),
    ],
)
def test_mistakes_are_named(values, message):
    with pytest.raises(UserError, match=message):
        resolve({"method": values})


def test_with_its_own_reflector_the_policy_learns_only_to_draft():
    seen = one_round(**{"method.own_reflector": True})
    assert (seen.requests["draft"].role, seen.requests["reflect"].role) == ("policy", "reflector")
    terms = [
        {example.term for episode in fit.data for step in episode for example in step}
        for fit in seen.method.harness.backend.fits
    ]
    assert terms == [WORLD, {"imitation"}, OFFLINE | ONLINE]
    assert (seen.params["policy"], seen.params["reflector"]) == (["policy"], ["reflector"])
