"""A folder that transformers loads gives its logits and tokens, or is refused by name."""

import json
import shutil

import numpy as np
import peft
import pytest
import safetensors.torch
import tokenizers
import torch
import transformers

from comap_jax import UserError, load_model
from comap_jax.data.chat import Chat
from comap_jax.main import main
from comap_jax.model import huggingface, scratch
from comap_jax.model.tokenizer import load_tokenizer, save_tokenizer
from tests.checkpoints import save_random_llama, save_random_qwen3
from tests.model.test_huggingface import LLAMA3, edit, store
from tests.model.test_parity import reference, reference_logits

IDS = list(range(3, 40))
TEXT = "Go to  the café, 水 [x] 123.\n"
CHAT = [{"role": "system", "content": "Play."}, {"role": "user", "content": TEXT}]


@pytest.fixture
def folder(tmp_path):
    return save_random_qwen3(tmp_path / "model")


def only_the_head(folder):
    safetensors.torch.save_model(reference(folder), folder / "tied")
    (folder / "tied").replace(folder / huggingface.WEIGHTS)
    assert huggingface.EMBEDDING not in safetensors.torch.load_file(folder / huggingface.WEIGHTS)


def only_the_decoder(folder):
    reference(folder).model.save_pretrained(saved := folder / "decoder")
    (saved / huggingface.WEIGHTS).replace(folder / huggingface.WEIGHTS)


def stale_shards(folder):
    other = save_random_qwen3(folder / "other", shard=True, tie_word_embeddings=False)
    for file in other.glob("model*"):
        shutil.copy(file, folder)


def a_tensor_in_two_shards(folder):
    (folder / huggingface.WEIGHTS).rename(folder / "a.safetensors")
    safetensors.torch.save_file({"model.norm.weight": torch.ones(32)}, folder / "b.safetensors")
    shards = {"model.norm.weight": "a.safetensors", "gone": "b.safetensors"}
    (folder / huggingface.INDEX).write_text(json.dumps({"metadata": {}, "weight_map": shards}))


def a_bias_that_the_config_denies(folder):
    store(folder, "model.layers.0.self_attn.o_proj.bias", lambda _: torch.ones(32))


def a_window_that_is_switched_off(folder):
    edit(folder / "config.json", sliding_window=4, max_window_layers=0)


def original_positions_outside_the_rope_setting(folder):
    rope = LLAMA3 | {"rope_theta": 1e4, "original_max_position_embeddings": 8192}
    edit(folder / "config.json", rope_parameters=rope, original_max_position_embeddings=16)


@pytest.mark.parametrize(
    "change",
    [
        only_the_head,
        only_the_decoder,
        stale_shards,
        a_tensor_in_two_shards,
        a_bias_that_the_config_denies,
        a_window_that_is_switched_off,
        original_positions_outside_the_rope_setting,
    ],
)
def test_it_gives_transformers_logits(folder, change):
    change(folder)
    expected = reference_logits(reference(folder), IDS)
    np.testing.assert_allclose(load_model(folder).logits(IDS), expected, rtol=0, atol=1e-3)


def test_an_adapter_is_refused_with_or_without_its_base(folder, tmp_path):
    adapted = peft.get_peft_model(reference(folder), peft.LoraConfig(target_modules=["q_proj"]))
    for place in folder, tmp_path / "alone":
        adapted.save_pretrained(place)
        with pytest.raises(UserError, match="PEFT adapter"):
            load_model(place)


def test_weights_that_are_stored_twice_over_are_refused(folder):
    store(folder, "norm.weight", lambda _: torch.ones(32))
    with pytest.raises(UserError, match=r"both norm\.weight and model\.norm\.weight"):
        load_model(folder)
    (folder / "shard-00001-model-00001-of-00001.safetensors").touch()
    with pytest.raises(UserError, match="distributed checkpoint"):
        load_model(folder)


@pytest.mark.parametrize("settings", [{"eos_token_id": [7, 0]}, {"bos_token_id": 3}, None])
def test_stop_ids_are_transformers(tmp_path, settings):
    path = save_random_llama(tmp_path) / "generation_config.json"
    path.write_text(json.dumps(settings)) if settings else path.unlink()
    eos = reference(tmp_path).generation_config.eos_token_id
    assert huggingface.locate(str(tmp_path)).stop_ids == tuple(np.ravel(eos or []))


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_a_penalty_that_changes_transformers_tokens_is_refused(folder, file):
    def theirs():
        return reference(folder).generate(torch.tensor([IDS]), max_new_tokens=8)[0, len(IDS) :]

    plain = theirs().tolist()
    if file == "config.json":
        (folder / "generation_config.json").unlink()
    edit(folder / file, repetition_penalty=1.0, num_beams=1, suppress_tokens=None)
    assert load_model(folder).generate([IDS], 8) == [plain]
    edit(folder / file, repetition_penalty=0.2)
    assert theirs().tolist() != plain
    with pytest.raises(UserError, match="repetition_penalty"):
        load_model(folder).generate([IDS], 8)
    assert load_model(folder).generate([IDS], 8, ignore_generation_config=True) == [plain]


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"tokenizer_config.json": {"tokenizer_class": "Qwen2Tokenizer"}},
        {"tokenizer_config.json": {"eos_token": "<e>", "pad_token": "<e>", "unk_token": None}},
        {"vocab.json": {"a": 0}},
        {"tokenizer.json": {}},
    ],
)
def test_a_tokenizer_without_its_vocabulary_is_refused(folder, files):
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents))
    with pytest.raises(UserError, match=f"tokenizer in {folder}"):
        load_model(folder).tokenizer.encode(TEXT)


def test_padding_that_was_saved_with_a_tokenizer_stays_out_of_prompts(tmp_path):
    tokenizer = scratch.build_tokenizer([], [])
    expected = Chat(tokenizer).to_agent
    tokenizer.backend_tokenizer.enable_padding(length=16, pad_token="<|observe|>")
    tokenizer.save_pretrained(tmp_path)
    assert Chat(load_tokenizer(tmp_path)).to_agent == expected


def test_a_run_refuses_a_tokenizer_that_outgrows_the_embedding(folder, tmp_path, capsys):
    scratch.build_tokenizer([], []).save_pretrained(folder)
    settings = f"model.name={folder}", "method.name=react", "prompting.world_model=prompted"
    flags = [f"--config.{setting}" for setting in settings]
    assert main(["--config=smoke", f"--workdir={tmp_path}/run", *flags]) == 2
    assert "the id 257, but the model's vocab_size is 256" in capsys.readouterr().err


def llama_tokenizer():
    letters = ["<unk>", "<s>", "</s>", "▁", *(f"<0x{byte:02X}>" for byte in range(256))]
    template = "{{ bos_token }}{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
    vocabulary = {letter: i for i, letter in enumerate(letters)}
    return transformers.LlamaTokenizer(vocabulary, [], add_bos_token=True, chat_template=template)


@pytest.mark.parametrize("family", ["scratch", "llama", "qwen3"])
def test_a_saved_tokenizer_is_the_same_one_in_the_spelling_of_version_4(request, tmp_path, family):
    if family == "qwen3":
        tokenizer = load_tokenizer(request.getfixturevalue("shared_data") / "qwen3")
    else:
        tokenizer = llama_tokenizer() if family == "llama" else scratch.build_tokenizer([TEXT], [])
    save_tokenizer(tokenizer, tmp_path)
    settings = json.loads((tmp_path / "tokenizer_config.json").read_text())
    assert settings["tokenizer_class"] == "PreTrainedTokenizerFast"
    assert "extra_special_tokens" not in settings  # Version 4 takes it for a mapping.

    saved, ids = transformers.AutoTokenizer.from_pretrained(tmp_path), tokenizer.encode(TEXT)
    alone = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert saved.encode(TEXT) == alone.encode(TEXT).ids == ids
    assert saved.decode(ids) == tokenizer.decode(ids)
    assert saved.apply_chat_template(CHAT) == tokenizer.apply_chat_template(CHAT)
    assert set(saved.all_special_ids) == set(tokenizer.all_special_ids)
