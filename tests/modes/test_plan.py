import functools
import importlib.util
import json
import subprocess
import sys

import chex
import jax
import pytest
from jax.sharding import AbstractDevice, AbstractMesh, AxisType

from comap_jax import make_env
from comap_jax.config import resolve
from comap_jax.core import PromptBuilder
from comap_jax.core.harness import capacity
from comap_jax.data.chat import Chat
from comap_jax.inference.replicas import most_that_fit
from comap_jax.main import main
from comap_jax.model import huggingface
from comap_jax.model.stacking import STACK
from comap_jax.model.tokenizer import load_tokenizer
from comap_jax.modes.plan import footprint, hours, tracing, traffic
from comap_jax.runner import build
from tests import tiny

QWEN3_8B = {"model_type": "qwen3", "intermediate_size": 12288, "num_hidden_layers": 36}
QWEN3_8B |= {"num_key_value_heads": 8}
SMALL = {"model_type": "qwen3", "hidden_size": 128, "intermediate_size": 256, "vocab_size": 512}
SMALL |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 4}
H100 = 0.75 * 80e9


def gpus(**axes):
    device = AbstractDevice("NVIDIA H100", None, "gpu")
    types = (AxisType.Auto,) * len(axes)
    return AbstractMesh(tuple(axes.values()), tuple(axes), types, abstract_device=device)


def test_the_steps_of_qwen3_8b_lower_for_cuda():
    config = resolve({"train.attention": "blockwise", "rollout.attention": "blockwise"})
    mesh, local = gpus(data=2, fsdp=2, tensor=4), gpus(fsdp=1, tensor=4)
    model = build.transformer(config, huggingface.architecture(QWEN3_8B), "gpu", H100)
    held, sizes = tracing.weights(config, model, mesh), tracing.engine_capacity(config)
    assert sum(x.size for x in jax.tree.leaves(held.frozen)) == 8_190_735_360
    assert footprint.per_chip(held.frozen) == pytest.approx(2 * 8_190_735_360 / 8, rel=1e-3)
    assert footprint.per_chip(tracing.caches(sizes, model, local)) == 144 * 1024 * 32 * 2048 / 4

    steps = tracing.training(config, model, held, mesh)
    steps |= tracing.playing(sizes, model, tracing.handed_over(model, held, local), local)
    for name, step in steps.items():
        devices = local.size if name in ("prefill", "decode") else mesh.size
        text = step.lower(lowering_platforms=("cuda",)).as_text()
        assert f"mhlo.num_partitions = {devices}" in text


@pytest.mark.pod
@pytest.mark.skipif(not importlib.util.find_spec("libtpu"), reason="needs the tpu extra")
@pytest.mark.parametrize(
    ("slots", "verdict"), [(4, "It fits"), (8192, "does not fit: the playing")]
)
def test_a_plan_needs_no_weights_and_no_tpu(tmp_path, slots, verdict):
    (tmp_path / "config.json").write_text(json.dumps(SMALL))
    flags = f"--config.model.name={tmp_path}", f"--config.rollout.slots={slots}"
    command = [sys.executable, "-m", "comap_jax.main", "--mode=plan", "--topology=v5e:4x4"]
    done = subprocess.run(
        [*command, "--config=alfworld_qwen3_8b", *flags], capture_output=True, text=True
    )
    assert verdict in done.stdout, done.stderr


@pytest.mark.pod
@pytest.mark.skipif(
    not importlib.util.find_spec("jax_cuda12_plugin"), reason="needs the cuda extra"
)
def test_a_plan_needs_no_gpu(tmp_path):
    mixture = {"model_type": "qwen3_moe", "num_experts": 16, "moe_intermediate_size": 64}
    (tmp_path / "config.json").write_text(json.dumps(SMALL | mixture | {"num_hidden_layers": 1}))
    flags = f"--config.model.name={tmp_path}", "--config.method.name=sft", "--topology=A100:2"
    command = [sys.executable, "-m", "comap_jax.main", "--mode=plan", *flags]
    done = subprocess.run(
        [*command, "--config=alfworld_qwen3_30b_a3b"], capture_output=True, text=True
    )
    assert "It fits" in done.stdout and "GiB moved" in done.stdout, done.stderr


def test_traffic_counts_the_turns_of_a_loop_and_only_the_touched_part_of_a_buffer():
    def step(variables, store):
        def turn(i, store):
            return jax.lax.dynamic_update_index_in_dim(
                store, jax.numpy.tanh(variables[i]) * store[i], i, 0
            )

        return jax.lax.fori_loop(0, 10, turn, store)

    big = jax.ShapeDtypeStruct((100, 4096), "float32")
    counted = traffic.count(jax.jit(step, donate_argnums=1).lower(big, big).compile().as_text())
    assert counted.bytes == pytest.approx(10 * 3 * 4096 * 4, rel=0.01)
    assert counted.weights == 10 * 4096 * 4
    assert counted[2:] == (0, 0, 100 * 4096)


def test_traffic_charges_a_copy_of_weights_to_the_weights():
    def step(variables, x):
        return x @ jax.numpy.concatenate(variables, axis=1)

    matrix, x = (jax.ShapeDtypeStruct((n, 256), "float32") for n in (256, 8))
    counted = traffic.count(jax.jit(step).lower([matrix] * 2, x).compile().as_text())
    assert counted.weights == 3 * 2 * 256 * 256 * 4


def test_traffic_counts_collectives_and_loops_that_the_data_ends():
    def step(x):
        return jax.lax.while_loop(lambda x: x.sum() < 100, lambda x: x * 2, x) / x.max()

    where = jax.NamedSharding(jax.make_mesh((2,), "a", (AxisType.Auto,)), jax.P("a"))
    compiled = jax.jit(step).lower(jax.ShapeDtypeStruct((64,), "float32", sharding=where)).compile()
    counted = traffic.count(compiled.as_text())
    assert (counted.collectives, counted.open_loops) == (2, 1)


def test_a_gpu_plays_with_the_layers_that_it_trains_in_a_stack():
    arch, (frozen, role) = tiny.ARCH, tiny.weights(0, lora_rank=2)
    config = resolve({"model.dtype": "float32"})
    model = build.transformer(config, arch, "gpu", H100)
    player, stacked = build.player(config, model, "gpu", H100), model.lay_out(frozen | role)
    assert STACK in stacked["params"] and not player.scan
    assert build.player(config, model, "gpu", memory=1e6).scan
    chex.assert_trees_all_equal(player.lay_out(stacked), frozen | role)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "needs --topology"),
        (["--topology=v5e-16"], "must be like v5e:4x4"),
        (["--topology=v5p:4x4"], "must be like"),
        (["--topology=H100:0"], "must be like"),
        (["--topology=H100:12"], "up to 8 GPUs, or hosts"),
        (["--topology= h100 "], "fits any chip"),
        (["--topology=v5e:4x4"], "fits any chip"),
        (["--topology=v5e:4x4", "--distributed"], "runs on one host"),
    ],
)
def test_a_bad_plan_is_refused(capsys, flags, cause):
    assert main(["--mode=plan", "--config=smoke", *flags]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("memory", "keys", "replicas", "keeps_products"),
    [
        (H100, {}, 8, True),
        (H100, {"train.remat": True, "rollout.slots": 128}, 2, False),
        (0.75 * 24e9, {}, 2, False),
        (1e9, {}, 1, False),
    ],
)
def test_memory_decides_the_replicas_and_what_is_recomputed(memory, keys, replicas, keeps_products):
    config = resolve(keys)
    model = build.transformer(config, huggingface.architecture(QWEN3_8B), "gpu", memory)
    frozen, role = held_by_qwen3_8b()
    sizes = capacity(config)
    assert most_that_fit(model, frozen, [role] * 2, sizes, (8, 8), memory) == replicas
    assert model.remat and model.keep_products == keeps_products


@functools.cache
def held_by_qwen3_8b():
    model = build.transformer(resolve(), huggingface.architecture(QWEN3_8B), "gpu", H100)
    return tracing.weights(resolve(), model, gpus(tensor=8))


def test_a_tokens_arithmetic_follows_the_published_counts_of_weights():
    """Qwen's model cards: 6.95 billion besides the embeddings; 3.3 billion active, with them."""
    assert hours.training_flops(huggingface.architecture(QWEN3_8B), 0) == pytest.approx(
        6 * 6.95e9, rel=0.01
    )
    mixture = {
        "model_type": "qwen3_moe",
        "hidden_size": 2048,
        "num_hidden_layers": 48,
        "head_dim": 128,
    }
    flops = hours.training_flops(huggingface.architecture(mixture), 8)
    assert flops / 4 + 2 * 151_936 * 2048 == pytest.approx(3.3e9, rel=0.02)


@pytest.mark.slow
def test_the_bound_on_hours_counts_every_epoch_of_every_demonstration(shared_data):
    keys = {"model.name": str(shared_data / "qwen3"), "method.name": "sft", "data.episodes": 4}
    keys |= {"prompt.context_length": 1024, "train.row_length": 1024, "warm_start.policy.epochs": 3}
    config, env = (
        resolve(keys, {"eval": {"splits": ["tuning"], "max_episodes": 1}}),
        make_env("household"),
    )
    prompts = PromptBuilder(Chat(load_tokenizer(shared_data / "qwen3")), env, config.prompt, 65)
    texts = [[*prompts.replay(e)][-1][0].tokens for e in build.load_demonstrations(config, env)]
    bounds = hours.at_least(config, tiny.ARCH, flops=hours.training_flops(tiny.ARCH, 8) / 3600)
    assert list(bounds.values()) == pytest.approx([3 * sum(map(len, texts))] * 2)


def test_the_caches_have_room_for_worked_examples():
    config = resolve({"method.name": "react", "prompting.examples": 3})
    context = config.prompt.context_length + 3 * config.prompting.example_tokens
    assert context < tracing.engine_capacity(config).length <= context + 512
