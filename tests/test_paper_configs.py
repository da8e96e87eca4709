"""The paper's configs, on the real games and tokenizer, with a tiny random Qwen3."""

import math

import pytest

from comap_jax.config import resolve
from comap_jax.configs import alfworld_qwen3_4b, alfworld_qwen3_8b, alfworld_qwen3_30b_a3b
from comap_jax.main import main
from comap_jax.modes.sweep import grid
from comap_jax.types import flatten
from tests.checkpoints import save_random_qwen3
from tests.runs import results

PAPER = {
    "model": {"lora_rank": 8, "lora_alpha": 16, "lora_dropout": 0.05},
    "method": dict(eta=0.5, mu=0.99, tau_wm=0.6, alpha=1, beta=0.01, tau_p=0.5, tau_q=0.6),
    "optimizer": {"name": "adamw", "schedule": "cosine", "warmup_ratio": 0.03},
    "prompt.context_length": 2048,
    "prompt": dict(max_action_tokens=64, max_reflection_tokens=128, max_observation_tokens=192),
    "rollout": {"temperature": 0.7, "top_p": 0.9},
    "rounds.count": 3,
    "rounds.labels": "gate",
    "rounds.policy": {"epochs": 3, "batch_size": 16, "learning_rate": 2e-5},
    "rounds.world_model": {"epochs": 3, "batch_size": 16, "learning_rate": 2e-5},
}
# Only amounts shrink. A random model never stops, so its replies are cut short too.
LESS = {
    "env.max_steps": 2,
    "data.episodes": 2,
    "warm_start.rollouts": 2,
    "reflection_init.episodes": 2,
    "rounds.episodes": 2,
    "rounds.demonstrations": 2,
    "eval.max_episodes": 2,
    "eval.held_out_episodes": 2,
    "prompt.max_action_tokens": 20,
    "prompt.max_reflection_tokens": 4,
    "prompt.max_observation_tokens": 8,
    "train.row_length": 2048,
    "train.loss_chunk": 16,
    "rollout.slots": 2,
}


@pytest.mark.parametrize(
    ("module", "size"),
    [(alfworld_qwen3_4b, "4B"), (alfworld_qwen3_8b, "8B"), (alfworld_qwen3_30b_a3b, "30B-A3B")],
)
def test_they_hold_the_papers_settings(module, size):
    config = resolve(module.get_config())
    assert config.model.name == f"Qwen/Qwen3-{size}"
    assert {key: config.values[key] for key, _ in flatten(PAPER)} == dict(flatten(PAPER))


def test_they_differ_only_in_the_model():
    small, large = (dict(flatten(m.get_config())) for m in (alfworld_qwen3_4b, alfworld_qwen3_8b))
    assert [key for key in small if small[key] != large[key]] == ["model.name"]


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_they_run_every_stage(shared_data, alfworld_data, tmp_path):
    model = save_random_qwen3(
        tmp_path / "model",
        tokenizer_dir=shared_data / "qwen3",
        dtype="bfloat16",
        tie_word_embeddings=False,
        hidden_size=8,
        num_hidden_layers=1,
    )
    overrides = LESS | {"model.name": model, "env.data_dir": alfworld_data, "rounds.count": 1}
    flags = [f"--config.{key}={value}" for key, value in overrides.items()]
    assert main(["--config=alfworld_qwen3_8b", f"--workdir={tmp_path}/run", *flags]) == 0

    run = results(tmp_path / "run")
    assert run["stages"] == ["warm_start", "reflection_init", "round_1"]
    played = [(stage, "tuning") for stage in run["stages"]]
    played += ("round_1", "valid_seen"), ("round_1", "valid_unseen")
    assert [(record["stage"], record["split"]) for record in run["evaluations"]] == played
    for loss in ("policy_nll", "world_model_nll"):
        first, *_, last = (record[loss] for record in run["held_out"])
        assert math.isfinite(last) and last != first
    saved = (tmp_path / "run/checkpoints/round_1").rglob("*")
    assert sum(p.stat().st_size for p in saved) < (model / "model.safetensors").stat().st_size / 4


def test_an_ablation_that_two_methods_have_is_of_the_configs_own(tmp_path):
    file = tmp_path / "sweep.py"
    environments = {"a": "sokoban_cpu", "b": "smoke"}
    sweep = {"environments": environments, "methods": ["frozen_world_model"], "seeds": [0]}
    file.write_text(f"def get_sweep():\n    return {sweep!r}\n")
    assert [run.config.method.name for run in grid.plan(str(file), {})] == ["comap_search", "comap"]
