import random

import pytest

from comap_jax.data.episodes import Episode, Step
from comap_jax.inference.requests import Generate
from comap_jax.methods.comap.rollouts import explore
from comap_jax.methods.comap.rollouts import shadow_expert
from comap_jax.methods.comap.labels import by_gate
from comap_jax.methods.comap.lessons import ComapExamples
from tests import scripted
from tests.scripted import Corridor, drive, says


def revised_step(imagined, samples=("a sample",), **overrides):
    """The draft `left` would lead to cell -1. It is revised to `right`, which leads to cell 1."""
    agent = scripted.agent(**{"method.hint_share": 0.0, **overrides})
    replies = [says("left"), says(imagined), says("right", p=0.9), *map(says, samples)]
    program = explore(agent, "start", 1, by_gate, random.Random(0))
    rollout, requests = drive(program, replies, Corridor(-1))
    write = ComapExamples(agent.transcript, agent.config.method, random.Random(0))
    return write, rollout.steps[0], [r for r in requests if isinstance(r, Generate)]


def text(tokens):
    return scripted.chat().decode(tokens)


@pytest.mark.parametrize(
    ("imagined", "reflected_on"),
    [("cell 2 dark", "cell 2 dark"), ("cell 0", "cell -2"), ("a wall", "cell -2")],
)
def test_the_world_state_gate_judges_the_drafts_own_outcome(imagined, reflected_on):
    write, step, _ = revised_step(imagined)
    assert (step.draft_outcome, step.outcome) == ("cell -2", "cell 0")
    imitation, reflection, refinement = write.for_policy(step)
    assert f"\n{reflected_on}\n" in text(reflection.prompt)
    assert (text(imitation.target), text(reflection.target)) == ("right", "right")
    assert (refinement.prompt, refinement.target) == (reflection.prompt, (1,))


def test_training_reads_the_very_tokens_that_acting_read():
    write, step, (draft, imagine, reflect, sample) = revised_step("cell -2")
    imitation, reflection, _ = write.for_policy(step)
    _, drafted, distilled = write.for_world_model(step)
    pairs = (imitation, draft), (reflection, reflect), (drafted, imagine), (distilled, sample)
    for example, request in pairs:
        assert example.history + example.prompt == request.prompt
        assert example.target[-1] in scripted.chat().stop_ids


@pytest.mark.parametrize(
    ("prefix", "samples", "along"), [("student", ["a sample"], "a sample"), ("real", [], "cell -2")]
)
def test_the_world_model_learns_both_transitions_and_only_the_teacher_sees_the_truth(
    prefix, samples, along
):
    write, step, _ = revised_step("a wall", samples, **{"method.distill_prefix": prefix})
    lesson = write.for_world_model(step)
    assert [(e.term, text(e.prompt), text(e.target)) for e in lesson] == [
        ("state", "right", "cell 0"),
        ("state", "left", "cell -2"),
        ("distillation", "left", along),
    ]
    assert "cell -2" in text(lesson[-1].teacher_prompt)


def test_reflection_initialisation_follows_the_expert_and_labels_by_return():
    replies = [says(t) for t in ("wait", "cell 1", "walk", "cell 3")]
    rollout, _ = drive(shadow_expert(scripted.agent(), "cell 1", 9), replies, Corridor(1))
    assert [step.executed.action for step in rollout.steps] == ["right", "right"]
    assert [step.label.revision is not None for step in rollout.steps] == [True, False]


def test_random_actions_teach_the_world_model_and_not_the_policy():
    write, _, _ = revised_step(
        "a wall", **{"prompt.thoughts": True, "prompt.max_action_tokens": 40}
    )
    steps = Step("left", "cell -1", random=True), Step("right", "cell 0", thought="back")
    lessons = write.from_episode(Episode("t", False, 0, "cell 0", steps), actions=True, states=True)
    assert [[e.term for e in lesson] for lesson in lessons] == [["state"], ["imitation", "state"]]
    assert text(lessons[1][0].target) == "Thought: back\nAction: right"
