import importlib.util
import json
import subprocess
import sys

import jax
import pytest
from jax.sharding import AbstractDevice, AbstractMesh, AxisType

from comap_jax.config import resolve
from comap_jax.main import main
from comap_jax.model import huggingface
from comap_jax.modes.plan import footprint, tracing
from comap_jax.runner import build

QWEN3_8B = {"model_type": "qwen3", "intermediate_size": 12288, "num_hidden_layers": 36}
QWEN3_8B |= {"num_key_value_heads": 8}
SMALL = {"model_type": "qwen3", "hidden_size": 128, "intermediate_size": 256, "vocab_size": 512}
SMALL |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 4}


def gpus(**axes):
    device = AbstractDevice("NVIDIA H100", None, "gpu")
    types = (AxisType.Auto,) * len(axes)
    return AbstractMesh(tuple(axes.values()), tuple(axes), types, abstract_device=device)


def test_the_steps_of_qwen3_8b_lower_for_cuda():
    config, mesh, local = resolve(), gpus(data=2, fsdp=2, tensor=4), gpus(fsdp=1, tensor=4)
    model = build.transformer(config, huggingface.architecture(QWEN3_8B), "gpu")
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


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "needs --topology"),
        (["--topology=v5e-16"], "must be like v5e:4x4"),
        (["--topology=v5p:4x4"], "must be like"),
        (["--topology=v5e:4x4"], "fits any chip"),
        (["--topology=v5e:4x4", "--distributed"], "runs on one host"),
    ],
)
def test_a_bad_plan_is_refused(capsys, flags, cause):
    assert main(["--mode=plan", "--config=smoke", *flags]) == 2
    assert cause in capsys.readouterr().err


def test_the_caches_have_room_for_worked_examples():
    config = resolve({"method.name": "react", "prompting.examples": 3})
    context = config.prompt.context_length + 3 * config.prompting.example_tokens
    assert context < tracing.engine_capacity(config).length <= context + 512
