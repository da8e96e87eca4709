"""Exports, loaded by transformers and peft and held against the run's own weights."""

import json
import shutil
import subprocess
import sys

import filelock
import jax
import jax.numpy as jnp
import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import transformers

import comap_jax
from comap_jax import methods
from comap_jax.config import resolve
from comap_jax.data.chat import Chat
from comap_jax.main import main
from comap_jax.model import export, huggingface, roles, scratch
from comap_jax.model.transformer import Transformer, head_logit, logits
from comap_jax.runner import inputs
from comap_jax.training import checkpoints
from comap_jax.workdir import Workdir
from tests.checkpoints import (
    save_random_llama,
    save_random_mixture,
    save_random_qwen2,
    save_random_qwen3,
)
from tests.model.test_parity import LLAMA3_ROPE, reference, reference_logits
from tests.runs import files
from tests.scripted import ENV
from tests.stored_runs import manifest_of
from tests.tiny import causal

ROLES = "policy", "world_model"
IDS = np.random.default_rng(0).integers(2, 256, 100).tolist()
TEXT = ENV.start(ENV.tasks("train")[0]).observation + " é 123"
CHAT = [{"role": "system", "content": "Play."}, {"role": "user", "content": TEXT}]


def run_export(workdir, output, *flags):
    return main(["--mode=export", f"--workdir={workdir}", f"--output={output}", *flags])


def ours(model, variables):
    """Logits and the head's logits, as a run computes them."""

    @jax.jit
    def read(variables):
        hidden, _ = model.run(variables, jnp.array([IDS]), jnp.arange(len(IDS))[None], causal)
        return logits(variables, hidden[0]), head_logit(variables, hidden[0])

    return read(variables)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-3)


def assert_loads_as(folder, expected):
    model, info = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert model.dtype == torch.float32 and not any(info.values())
    assert_close(reference_logits(model, IDS), expected[0])
    head = torch.nn.Linear(model.config.hidden_size, 1)
    head.load_state_dict(safetensors.torch.load_file(folder / "head" / "head.safetensors"))
    with torch.no_grad():
        assert_close(head(model.model(torch.tensor([IDS])).last_hidden_state)[0, :, 0], expected[1])


def in_shards(x):
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("all",))
    return jax.device_put(x, jax.NamedSharding(mesh, jax.P(*["all"][: x.ndim])))


def finished_run(path, base, rank, dtype="float32", method="comap", **keys):
    """Writes a run whose roles have moved away from `base` at random. Returns what they compute."""
    model = {"name": str(base), "lora_rank": rank, "dtype": dtype}
    config = resolve({"model": model, "method.name": method}, keys)
    workdir, checkpoint = Workdir(path), huggingface.locate(str(base))
    frozen, start = roles.split(huggingface.read_params(checkpoint, dtype), rank, seed=0)
    rng = np.random.default_rng(0)
    params = {
        role: jax.tree.map(
            lambda x: jnp.asarray(np.asarray(x) + rng.normal(0, 0.05, x.shape)), start
        )
        for role in methods.load(method).roles(config)
    }
    sources = {"model_revision": None, "fingerprints": inputs.fingerprints(config, ENV, False)}
    workdir.write_manifest(manifest_of(config) | sources)
    workdir.write_results({"stages": ["warm_start"]})
    checkpoints.save(workdir.checkpoint("warm_start"), jax.tree.map(in_shards, params))
    if (base / "tokenizer_config.json").exists():
        transformers.AutoTokenizer.from_pretrained(base).save_pretrained(workdir.tokenizer)
    else:
        scratch.build_tokenizer([], []).save_pretrained(workdir.tokenizer)
    model = Transformer(checkpoint.arch, lora_scale=config.model.lora_alpha / max(rank, 1))
    return {role: ours(model, {**frozen, **params[role]}) for role in params}


@pytest.fixture(scope="module")
def lora_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lora")
    base = save_random_qwen3(folder / "base", vocab_size=264)
    return folder / "run", base, finished_run(folder / "run", base, rank=4, dtype="bfloat16")


def test_a_run_from_scratch(smoke_run, tmp_path):
    before = files(smoke_run)
    assert run_export(smoke_run, tmp_path) == 0
    assert files(smoke_run) == before
    assert sorted(path.name for path in tmp_path.iterdir()) == list(ROLES)

    tokenizer = transformers.AutoTokenizer.from_pretrained(smoke_run / "tokenizer")
    arch = scratch.architecture("scratch-micro", tokenizer)
    like = roles.split(scratch.initial_params(arch, tokenizer, 0), 0, 0)[1]
    params = checkpoints.restore(
        smoke_run / "checkpoints" / "round_2", dict.fromkeys([*ROLES, "teacher"], like)
    )
    for role in ROLES:
        assert_loads_as(tmp_path / role, ours(Transformer(arch), params[role]))
        assert not (tmp_path / role / "adapter").exists()
    exported = transformers.AutoTokenizer.from_pretrained(tmp_path / "policy")
    assert exported.apply_chat_template(CHAT) == tokenizer.apply_chat_template(CHAT)
    assert exported.decode(exported.encode(TEXT)) == TEXT


def test_a_lora_run_gives_merged_weights_and_adapters(lora_run, tmp_path):
    workdir, base, expected = lora_run
    assert run_export(workdir, tmp_path) == 0
    for role in ROLES:
        assert_loads_as(tmp_path / role, expected[role])
        frozen = reference(base, torch.bfloat16)
        for weight in frozen.parameters():  # Rounded as the run held it. The RoPE table is not.
            weight.data = weight.data.float()
        assert np.abs(reference_logits(frozen, IDS) - expected[role][0]).max() > 1
        adapted = peft.PeftModel.from_pretrained(frozen, tmp_path / role / "adapter")
        assert_close(reference_logits(adapted, IDS), expected[role][0])
    assert len({path.stat().st_mode for path in files(tmp_path)}) == 1
    assert_close(comap_jax.load_model(tmp_path / "policy").logits(IDS), expected["policy"][0])


@pytest.mark.parametrize("rank", [0, 2])
def test_an_untied_llama_in_shards(tmp_path, monkeypatch, rank):
    base = save_random_llama(
        tmp_path / "base",
        shard=True,
        vocab_size=264,
        tie_word_embeddings=False,
        rope_parameters=LLAMA3_ROPE,
    )
    expected, policy = finished_run(tmp_path / "run", base, rank), tmp_path / "out" / "policy"
    monkeypatch.setattr(export, "SHARD_BYTES", 50_000)
    assert run_export(tmp_path / "run", tmp_path / "out") == 0
    assert len(list(policy.glob("model-*.safetensors"))) > 2
    assert_loads_as(policy, expected["policy"])
    assert huggingface.locate(str(policy)).arch == huggingface.locate(str(base)).arch


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("save", [save_random_qwen2, save_random_mixture])
def test_biases_and_experts_are_kept(tmp_path, save, rank):
    base, policy = save(tmp_path / "base", vocab_size=264), tmp_path / "out" / "policy"
    expected = finished_run(tmp_path / "run", base, rank)
    assert run_export(tmp_path / "run", tmp_path / "out") == 0
    assert_loads_as(policy, expected["policy"])
    assert huggingface.locate(str(policy)).arch == huggingface.locate(str(base)).arch


@pytest.mark.parametrize(
    ("method", "acting"),
    [("wkm", ["knowledge", "policy"]), ("grpo", ["policy"]), ("failure_agent", ["policy"])],
)
def test_it_holds_all_that_the_agent_acts_with(lora_run, tmp_path, method, acting):
    expected = finished_run(tmp_path / "run", lora_run[1], rank=4, method=method)
    memory, output = {"entries": [["Found it.", "go", "take"]]}, tmp_path / "out"
    Workdir(tmp_path / "run").write_memory("warm_start", memory)
    assert run_export(tmp_path / "run", output) == 0
    assert sorted(path.name for path in output.iterdir()) == acting
    assert json.loads((output / "policy/comap_jax.json").read_text())["memory"] == memory
    for role in acting:
        assert_loads_as(output / role, expected[role])
        end = transformers.GenerationConfig.from_pretrained(output / role).eos_token_id[0]
        assert (
            transformers.AutoTokenizer.from_pretrained(output / role).decode(end) == "<|observe|>"
        )


@pytest.mark.slow
def test_a_reflector_is_exported_with_the_policys_sampling(lora_run, tmp_path):
    expected = finished_run(tmp_path / "run", lora_run[1], 4, **{"method.own_reflector": True})
    output = tmp_path / "out"
    assert run_export(tmp_path / "run", output) == 0
    assert_loads_as(output / "reflector", expected["reflector"])
    generation = transformers.GenerationConfig.from_pretrained(output / "reflector")
    assert (generation.temperature, generation.max_new_tokens) == (0.7, 128)


@pytest.mark.slow
def test_qwen3s_tokenizer_and_stop_tokens(tmp_path, shared_data):
    base = save_random_qwen3(tmp_path / "base", tokenizer_dir=shared_data / "qwen3", hidden_size=8)
    expected, policy = finished_run(tmp_path / "run", base, rank=4), tmp_path / "out" / "policy"
    assert run_export(tmp_path / "run", tmp_path / "out") == 0
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(policy / "adapter")
    assert_close(reference_logits(adapted, IDS), expected["policy"][0])

    theirs, exported = map(transformers.AutoTokenizer.from_pretrained, (base, policy))
    options = {"add_generation_prompt": True, "enable_thinking": False}
    assert exported.apply_chat_template(CHAT, **options) == theirs.apply_chat_template(
        CHAT, **options
    )
    settings = transformers.GenerationConfig.from_pretrained(policy)
    assert settings.eos_token_id[0] == 151_645 and 151_643 in settings.eos_token_id
    assert set(settings.eos_token_id) == set(Chat(theirs).stop_ids)
    assert (settings.temperature, settings.top_p, settings.top_k) == (0.7, 0.9, 0)


def test_an_output_in_use_is_refused(lora_run, tmp_path, capsys):
    (tmp_path / "mine").write_text("kept")
    for output, cause in [
        (tmp_path, "not empty"),
        (tmp_path / "mine", "Not a directory"),
        (tmp_path / "mine" / "below", "Not a directory"),
    ]:
        assert run_export(lora_run[0], output) == 2
        assert cause in capsys.readouterr().err
    assert files(tmp_path) == {tmp_path / "mine": b"kept"}

    with filelock.FileLock(tmp_path / "busy" / ".comap_jax.partial" / "lock"):
        assert run_export(lora_run[0], tmp_path / "busy") == 2
    assert "Another process" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda w: (w / "results.json").unlink(), "has not finished any stage"),
        (lambda w: shutil.rmtree(w / "checkpoints"), "Cannot read the checkpoint"),
        (lambda w: [p.write_bytes(b"x") for p in w.glob("checkpoints/**/d/*")], "checkpoint"),
        (lambda w: shutil.rmtree(w / "tokenizer"), "tokenizer"),
    ],
)
def test_a_damaged_run_exports_nothing(lora_run, tmp_path, capsys, damage, cause):
    damage(workdir := shutil.copytree(lora_run[0], tmp_path / "run"))
    assert run_export(workdir, tmp_path / "out") == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.glob("out/*"))


def test_the_base_may_move_but_not_change(lora_run, tmp_path, capsys):
    workdir, base, _ = lora_run
    moved = shutil.copytree(base, tmp_path / "moved")
    assert run_export(workdir, tmp_path / "a", f"--config.model.name={moved}") == 0
    settings = json.loads((tmp_path / "a/policy/adapter/adapter_config.json").read_text())
    assert settings["base_model_name_or_path"] == str(moved)
    save_random_qwen3(moved, vocab_size=264, dtype="float16")
    assert run_export(workdir, tmp_path / "b", f"--config.model.name={moved}") == 2
    assert "other model weights" in capsys.readouterr().err


def test_too_small_a_disk_is_named_at_once(lora_run, tmp_path, capsys, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert run_export(lora_run[0], tmp_path) == 1
    assert "GB free" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_killed_export_leaves_no_model_and_can_be_run_again(lora_run, tmp_path):
    """It dies between the two roles, in a process where importing torch or peft fails."""
    script = (
        "import os, sys, scipy.stats; sys.modules.update(torch=None, peft=None)\n"
        "from comap_jax.main import main\n"
        "from comap_jax.modes.export.exporter import Exporter\n"
        "write = Exporter.write\n"
        "Exporter.write = lambda *args: (write(*args), os.kill(os.getpid(), 9))\n"
        "main(sys.argv[1:])"
    )
    flags = ["--mode=export", f"--workdir={lora_run[0]}", f"--output={tmp_path}"]
    assert subprocess.run([sys.executable, "-c", script, *flags]).returncode == -9
    assert [path.name for path in tmp_path.iterdir()] == [".comap_jax.partial"]
    assert main(flags) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == list(ROLES)
