"""Training inside a world model: `env.name=imagined`."""

import pytest

import comap_jax
from comap_jax import UserError
from comap_jax.config import resolve
from comap_jax.configs import smoke
from comap_jax.core import Act, Episode, Fork
from comap_jax.inference.imagined import Imagined
from comap_jax.inference.requests import Costs
from comap_jax.main import main
from comap_jax.runner.world_model import Prediction
from tests import scripted, trained
from tests.runs import SMOKE, config_from
from tests.scripted import REJECTED, Corridor, Corridors


class Mirrored:
    """It believes that `left` leads on, and `right` is rejected."""

    def __init__(self, forgets_rejected=False):
        self.costs, self.batches, self.forgets_rejected = Costs(), [], forgets_rejected

    def predict(self, histories, actions):
        self.batches.append(list(histories))
        self.costs.generated_tokens += 2 * len(actions)
        cells = [[*h, a].count("left") for h, a in zip(histories, actions, strict=True)]
        return [
            Prediction(
                REJECTED if a == "right" else f"cell {n}", 0.0, (n == 3) - 0.02, *[n == 3] * 2
            )
            for n, a in zip(cells, actions, strict=True)
        ]

    def shown(self, observation):
        return observation

    def can_read(self, action):
        return len(action) < 20


class Untouchable(Corridor):
    def step(self, action):
        raise AssertionError("The real game was stepped.")


def imagined(model, workers=0):
    return Imagined(Corridors(lambda task: Untouchable(), workers), model)


@pytest.mark.parametrize("forgets", [False, True])
def test_a_game_is_the_models_and_its_forks_are_independent(forgets):
    game = imagined(model := Mirrored(forgets)).start("train/0")
    assert game.step("right").observation == REJECTED
    assert game.step("x" * 20).observation == REJECTED and model.batches[-1] == []
    fork = game.fork()
    outcomes = [fork.step("left") for _ in range(3)]
    assert [(o.reward, o.done, o.success) for o in outcomes] == [(0, 0, 0)] * 2 + [(1, 1, 1)]
    assert game.step("left").observation == "cell 1"
    assert model.batches[-1] == [("cell 0",) if forgets else ("cell 0", "right", REJECTED)]
    with pytest.raises(UserError, match="no expert"):
        game.expert_action()


@pytest.mark.parametrize("workers", [0, 3])
def test_games_and_forks_step_in_one_batch_and_count_as_no_real_step(workers):
    def program(task, observation):
        ahead = yield Act("left", (yield Fork()))
        own = yield Act("left" if task < "train/4" else "wait")
        return ahead.observation, own.observation

    h, model = trained.method("sft").harness, Mirrored()
    with h.playing(imagined(model, workers)):
        tasks = [(task, 0) for task in h.env.tasks("train")]
        seen = h.rollout("play", {}, tasks, program, tuple[str, str], privileged=True)
    assert seen == [("cell 1", "cell 1")] * 4 + [("cell 1", "cell 0")] * 4
    assert list(map(len, model.batches)) == [8, 8]
    assert h.costs == Costs(generated_tokens=32, imagined_env_steps=16)
    assert isinstance(h.env, Corridors)


def test_imagined_wins_are_imitated_and_then_lose_the_real_game():
    method = trained.method("self_imitation", lambda *_: trained.says("left"), demonstrations=())
    with method.harness.playing(imagined(Mirrored())):
        method.train("round_1", {"policy": []})
    assert method.harness.status.success.startswith("imagined winning")
    assert {target for *_, target in trained.taught(method.harness.backend.fits[0].data)} == {
        "left"
    }
    _, episodes = method.evaluate({"policy": []}, "tuning", ["tuning/0"])
    assert not episodes[0].success


def test_worked_examples_stay_real():
    method = trained.method("react")
    with method.harness.playing(Imagined(method.harness.env, Mirrored())):
        method.train("prompting", {})
    examples = list(map(Episode.from_json, method.memory["examples"]))
    assert {tuple(s.action for s in e.steps) for e in examples} == {("right",) * 3}


def test_the_flag_keeps_the_configs_game():
    env = config_from("sokoban_cpu", ["--config.env.name=imagined"]).env
    assert (env.name, env.imagined) == ("sokoban", True)
    for values, message in [
        ({"env.name": "imagined"}, "name that game and set env.imagined"),
        ({"env.world_model": "run"}, "only with env.name=imagined"),
    ]:
        with pytest.raises(UserError, match=message):
            resolve(values)
    assert not resolve(smoke.get_config()).env.imagined


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["env.world_model=none"], "set env.world_model"),
        (["prompt.condense=false"], "set prompt.condense"),
        (["method.name=grpo"], "grpo learns from rewards, and the world model of comap predicts"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_before_a_run_begins(
    settings, message, smoke_run, tmp_path, capsys
):
    settings = "env.name=imagined", f"env.world_model={smoke_run}", *settings
    assert main([*SMOKE, *(f"--config.{s}" for s in settings), f"--workdir={tmp_path}"]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "config.json").exists()


def test_a_loaded_model_plays_what_it_predicts(smoke_run):
    plan, task = ["look", "inventory"], scripted.ENV.tasks("tuning")[0]
    with comap_jax.load_world_model(smoke_run) as model:
        game = model.environment(scripted.ENV).start(task)
        (expected,) = model.rollout([[scripted.ENV.start(task).observation]], [plan])
        assert [game.step(a).observation for a in plan] == [p.observation for p in expected]
        with pytest.raises(UserError, match="make_env"):
            model.environment("household")
