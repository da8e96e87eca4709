"""Each ablation removes its own part from a round, and leaves the others."""

import types

import jax.numpy as jnp
import pytest

from comap_jax.config import resolve
from comap_jax.configs import smoke
from comap_jax.errors import UserError
from comap_jax.inference import scheduler
from comap_jax.inference.engine import Capacity
from comap_jax.inference.requests import Costs, Reply
from comap_jax.methods.comap import prompts
from comap_jax.methods.comap.train import Comap
from comap_jax.core.harness import Harness
from tests.scripted import Corridors, chat, says
from tests.trained import WON

STATE = {"policy": "old policy", "world_model": "old world model", "teacher": "old teacher"}


class Scripted:
    """An engine whose policy drafts `wait`, and would revise it to `right`."""

    capacity = Capacity(1, 512, 1, 8)

    def __init__(self, imagined, p):
        self.imagined, self.p, self.costs, self.busy, self.asked = imagined, p, Costs(), False, []

    def submit(self, slot, request, seed):
        self.busy = True
        if request.role == "world_model":
            kind, self.reply = (
                "imagine" if not request.temperature else "sample",
                says(self.imagined),
            )
        elif request.prompt[-2:] == prompts.reflect(chat(), (), ())[-2:]:
            kind, self.reply = "reflect", says("right", self.p)
        else:
            kind, self.reply = "draft", says("wait")
        if self.reply.head <= request.min_head:
            self.reply = Reply((), (), None, self.reply.head)
        self.asked.append((kind, request.prompt))

    def advance(self):
        self.busy = False
        return [(0, self.reply)]


def one_round(*ablations, imagined="cell 0", p=0.1, rehearsals=0):
    """One step of one episode. Its draft really leads to `cell 0`."""
    sizes = {"env.max_steps": 1, "rounds.episodes": 1, "method.hint_share": 1.0}
    sizes["rounds.rehearsals"] = rehearsals
    config = resolve(smoke.get_config(), sizes, {"method.ablations": ablations or None})
    h, engine = Harness(config, Corridors(), chat(), None, {}, None), Scripted(imagined, p)
    seen = types.SimpleNamespace(terms={}, losses={}, teachers={}, futures=[], episodes={})
    h.demonstrations = [WON] * 3 if rehearsals else []

    def play(phase, state, tasks, program, privileged, kind):
        game = h.env.start(tasks[0][0])
        job = scheduler.Job(program(tasks[0][0], "start"), 0, game)
        ((_, rollout),) = scheduler.run(engine, [job], privileged)
        seen.executed = rollout.steps[0].executed.action
        return [rollout]

    def fit(phase, weights, lessons, objective, settings, teacher=None, decay=1.0):
        examples = [example for episode in lessons for lesson in episode for example in lesson]
        seen.terms[phase], seen.teachers[phase] = {e.term for e in examples}, teacher
        seen.losses[phase], seen.episodes[phase] = objective, lessons
        seen.futures += [e.prompt for e in examples if e.term == "reflection"]
        return f"new {phase}", teacher and "new teacher"

    h.play, h.fit = play, fit
    seen.state, seen.stages = Comap(h).round(STATE), Comap.stages(config)
    seen.requests = [kind for kind, _ in engine.asked]
    seen.reflections = [prompt for kind, prompt in engine.asked if kind == "reflect"]
    return seen


def reflecting_on(future):
    return prompts.reflect(chat(), chat().encode("wait"), chat().encode(future))


def world_loss(seen):
    """With a state NLL of 1, no hints, and a divergence of 100."""
    reading = types.SimpleNamespace(
        nll=lambda *_: {"state": jnp.float32(1), "hint": jnp.float32(0)},
        divergence=lambda *_: jnp.float32(100),
        teacher=seen.teachers["world_model"],
    )
    return float(seen.losses["world_model"](reading)[0])


def test_the_whole_method_has_every_part():
    whole = one_round()
    assert whole.requests == ["draft", "imagine", "reflect", "sample"]
    assert whole.terms == {
        "world_model": {"state", "hint", "distillation"},
        "policy": {"reflection", "refinement"},
    }
    assert all(weights.startswith("new") for weights in whole.state.values())
    assert whole.stages == ["warm_start", "reflection_init", "round_1", "round_2"]
    assert (whole.executed, one_round(p=0.9).executed, world_loss(whole)) == ("wait", "right", 51)
    assert whole.futures == [reflecting_on("cell 0")]
    assert one_round(imagined="cell 0!").futures == [reflecting_on("cell 0!")]
    assert one_round(imagined="a lion").futures == [reflecting_on("cell 0")]


def test_no_reflection():
    seen = one_round("no_reflection", p=0.9)
    assert (seen.requests, seen.executed) == (["draft", "sample"], "wait")
    assert seen.terms == {"world_model": {"state", "hint", "distillation"}, "policy": set()}
    assert "reflection_init" not in seen.stages


@pytest.mark.parametrize("imagined", ["cell 0", "a lion"])
def test_no_future_state(imagined):
    seen = one_round("no_future_state", imagined=imagined, p=0.9)
    assert (seen.requests, seen.executed) == (["draft", "reflect", "sample"], "right")
    assert seen.futures == [reflecting_on("")]
    assert seen.reflections[0][-len(seen.futures[0]) :] == seen.futures[0]


def test_no_reflection_init():
    seen = one_round("no_reflection_init")
    assert seen.stages == ["warm_start", "round_1", "round_2"]
    assert seen.terms == one_round().terms


def test_frozen_world_model():
    seen = one_round("frozen_world_model")
    assert seen.state == STATE | {"policy": "new policy"}
    assert seen.requests == ["draft", "imagine", "reflect"]


@pytest.mark.parametrize(("name", "loss"), [("no_distillation", 1), ("distillation_control", 1.5)])
def test_no_distillation(name, loss):
    seen = one_round(name)
    assert (seen.terms["world_model"], world_loss(seen)) == ({"state"}, loss)
    assert seen.requests == ["draft", "imagine", "reflect"]
    assert seen.state["world_model"] == "new world_model"


def test_no_action_gate():
    assert one_round("no_action_gate", p=0.0).executed == "right"


def test_no_world_state_gate():
    assert one_round("always_imagined", imagined="a lion").futures == [reflecting_on("a lion")]
    real = one_round("always_real", imagined="cell 0!")
    assert real.futures == [reflecting_on("cell 0")]
    acting = reflecting_on("cell 0!")  # The real state is for training alone.
    assert real.reflections[0][-len(acting) :] == acting


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"ablations": ("no_reflexion",)}, "Did you mean 'no_reflection'"),
        ({"ablations": ("always_real", "always_imagined")}, "cannot hold both"),
        ({"ablations": ("no_reflection",), "name": "sft"}, "are COMAP's"),
    ],
)
def test_mistakes_are_named(values, message):
    with pytest.raises(UserError, match=message):
        resolve({"method": values})


def test_the_world_model_rehearses_demonstrated_states_and_no_actions():
    _, *rehearsed = one_round("no_distillation", rehearsals=2).episodes["world_model"]
    examples = [e for episode in rehearsed for lesson in episode for e in lesson]
    expected = [("state", f"cell {cell}") for cell in (1, 2, 3)] * 2
    assert [(e.term, chat().decode(e.target)) for e in examples] == expected
