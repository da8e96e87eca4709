"""The backbone against transformers, through the public interface."""

import jax
import numpy as np
import pytest
import torch
import transformers
from flax.traverse_util import flatten_dict

import comap_jax
from comap_jax.errors import UserError
from comap_jax.model.attention import over_trees
from comap_jax.model.huggingface import locate, read_params
from comap_jax.model.transformer import Transformer, logits, logits_from
from comap_jax.training.losses import cross_entropy
from tests.checkpoints import (
    save_random_llama,
    save_random_mixture,
    save_random_qwen2,
    save_random_qwen3,
)

pytestmark = pytest.mark.usefixtures("optimised")
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# With 16-wide heads, some wavelengths are kept, some stretched and some in between.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 10_000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
RANDOM_MODELS = {
    "qwen3_tied": lambda folder: save_random_qwen3(folder),
    "qwen3_untied": lambda folder: save_random_qwen3(folder, tie_word_embeddings=False),
    "qwen3_sharded": lambda folder: save_random_qwen3(folder, shard=True, dtype="bfloat16"),
    "qwen2": lambda folder: save_random_qwen2(folder),
    "mixture": lambda folder: save_random_mixture(folder, shard=True),
    "mixture_unscaled": lambda folder: save_random_mixture(folder, norm_topk_prob=False),
    "llama3": lambda folder: save_random_llama(
        folder, tie_word_embeddings=False, rope_parameters=LLAMA3_ROPE
    ),
}
RANDOM_PROMPTS = [np.random.default_rng(n).integers(2, 256, n).tolist() for n in (150, 5)]
NEW_TOKENS = 8


@pytest.fixture(scope="module")
def smollm2():
    """The real model's folder, and two chat prompts of different lengths."""
    try:
        folder = locate(SMOLLM2).folder
    except UserError as error:
        if not isinstance(error.__cause__, OSError):
            raise
        pytest.skip(f"needs {SMOLLM2}, and the hub cannot be reached")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    questions = (
        "You are in a kitchen. You see a fridge 1, a countertop 2 and a microwave 1. "
        "Your task is to put a cool apple on the countertop. What do you do first, and why?",
        "What is the capital of France?",
    )
    return folder, [
        tokenizer.apply_chat_template(
            [{"role": "user", "content": question}], add_generation_prompt=True, return_dict=False
        )
        for question in questions
    ]


def reference(folder, dtype=torch.float32):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def reference_logits(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].float().numpy()


def reference_reply(model, ids):
    prompt = torch.tensor([ids])
    output = model.generate(
        prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=NEW_TOKENS, do_sample=False
    )
    return output[0, len(ids) :].tolist()


def greedy_replies(lm, prompts):
    return list(map(list, lm.generate(prompts, max_new_tokens=NEW_TOKENS, temperature=0.0)))


def assert_float32_parity(folder, prompts):
    ours, theirs = comap_jax.load_model(str(folder), dtype="float32"), reference(folder)
    expected = reference_logits(theirs, prompts[0])
    assert expected.std() > 1, "logits this flat would hide errors"
    np.testing.assert_allclose(ours.logits(prompts[0]), expected, rtol=0, atol=1e-3)
    assert greedy_replies(ours, prompts) == [reference_reply(theirs, ids) for ids in prompts]


def assert_bfloat16_parity(folder, ids):
    exact = reference_logits(reference(folder), ids)
    theirs = np.abs(reference_logits(reference(folder, torch.bfloat16), ids) - exact)
    rounded = comap_jax.load_model(str(folder), dtype="bfloat16").logits(ids)
    ours = np.abs(np.asarray(rounded, np.float32) - exact)
    assert ours.mean() <= 2 * theirs.mean()
    assert ours.max() <= 2 * theirs.max()


@pytest.mark.parametrize("name", RANDOM_MODELS)
def test_random_model_in_float32(tmp_path, name):
    assert_float32_parity(RANDOM_MODELS[name](tmp_path), RANDOM_PROMPTS)


@pytest.mark.parametrize("name", ["qwen3_untied", "qwen2", "mixture"])
def test_every_weights_gradient(tmp_path, name):
    checkpoint, ids = locate(str(RANDOM_MODELS[name](tmp_path))), np.array([RANDOM_PROMPTS[0][:32]])
    model, attend = Transformer(checkpoint.arch), over_trees(np.full((1, 32), 32), block=16)

    def loss(variables):
        hidden, _ = model.run(variables, ids, np.arange(32)[None], attend)
        return cross_entropy(logits(variables, hidden)[:, :-1], ids[:, 1:]).mean()

    gradients = jax.jit(jax.grad(loss))({"params": read_params(checkpoint, "float32")})
    ours, theirs = flatten_dict(gradients["params"], sep="/"), reference(tmp_path)
    theirs(torch.tensor(ids), labels=torch.tensor(ids)).loss.backward()
    for weight in theirs.parameters():
        weight.data = weight.grad
    theirs.save_pretrained(tmp_path / "gradients")
    expected = flatten_dict(read_params(locate(str(tmp_path / "gradients")), "float32"), sep="/")
    assert ours.keys() == expected.keys()
    for path, found in ours.items():
        np.testing.assert_allclose(found, expected[path], rtol=1e-3, atol=1e-5, err_msg=path)


def test_random_qwen3_with_the_real_tokenizer(tmp_path, shared_data):
    folder = save_random_qwen3(tmp_path, tokenizer_dir=shared_data / "qwen3")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert_float32_parity(folder, tokenizer(["<|im_start|>user\ngo to desk 1", "look"]).input_ids)


def test_reply_ends_with_its_stop_token(tmp_path):
    folder = save_random_qwen3(tmp_path, tie_word_embeddings=False)
    stop = reference_reply(reference(folder), RANDOM_PROMPTS[0])[2]
    save_random_qwen3(folder, tie_word_embeddings=False, eos_token_id=[1, stop])
    replies = greedy_replies(comap_jax.load_model(str(folder), dtype="float32"), RANDOM_PROMPTS)
    assert replies == [reference_reply(reference(folder), ids) for ids in RANDOM_PROMPTS]
    assert replies[0][-1] == stop
    assert len(replies[0]) < len(replies[1])


@pytest.mark.parametrize("save", [save_random_qwen3, save_random_mixture])
def test_random_model_in_bfloat16(tmp_path, save):
    assert_bfloat16_parity(save(tmp_path, dtype="bfloat16"), RANDOM_PROMPTS[0])


def test_the_gradient_of_bfloat16_logits_is_torchs():
    rng = np.random.default_rng(0)
    table, hidden, weights = rng.normal(size=(3, 64, 64)).astype(np.float32)
    ours = jax.grad(lambda *inputs: (logits_from(*inputs) * weights).sum(), argnums=(0, 1))(
        table.astype(jax.numpy.bfloat16), hidden.astype(jax.numpy.bfloat16)
    )
    theirs = [torch.tensor(x, dtype=torch.bfloat16, requires_grad=True) for x in (table, hidden)]
    ((theirs[1] @ theirs[0].T).float() * torch.tensor(weights)).sum().backward()
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(np.float32(found), expected.grad.float(), rtol=2**-7, atol=1e-4)


@pytest.mark.slow
def test_smollm2_in_float32(smollm2):
    assert_float32_parity(*smollm2)


@pytest.mark.slow
def test_smollm2_in_bfloat16(smollm2):
    folder, prompts = smollm2
    assert_bfloat16_parity(folder, prompts[0])
