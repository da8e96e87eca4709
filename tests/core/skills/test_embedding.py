import os
import sys

import numpy as np
import pytest

from comap_jax.config import default_config
from comap_jax.core.skills.embedding import dot, load, unpack
from comap_jax.errors import UserError
from comap_jax.model.huggingface import download

ORIGINAL = "sentence-transformers/all-MiniLM-L6-v2"


def test_word_counts():
    embed = load("words")
    assert dot(embed("Boil the water."), embed("the water, the ice")) == pytest.approx(3 / 18**0.5)
    assert dot(embed("?"), embed("?")) == 0


def test_a_bad_model_is_named(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="is no folder, hub id or 'words'"):
        load("word")
    with pytest.raises(UserError, match=r"has no onnx/model\.onnx"):
        load(str(tmp_path))
    (tmp_path / "onnx").mkdir()
    for file in "onnx/model.onnx", "tokenizer.json":
        (tmp_path / file).write_text("damaged")
    with pytest.raises(UserError, match="cannot run the model"):
        load(str(tmp_path))
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    with pytest.raises(UserError, match=r"\.\[proplay\]"):
        load(str(tmp_path))
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"  # Before the import.


@pytest.mark.slow
def test_the_default_model_equals_transformers_on_the_original_weights():
    import torch
    import transformers

    try:
        embed = load(default_config().proplay.embedder)
        folder = download(ORIGINAL, None, ["config.json", "model.safetensors", "tokenizer*"])
    except (UserError, OSError) as error:
        if "Hugging Face hub" not in str(error):
            raise
        pytest.skip(f"needs {ORIGINAL}, and the hub cannot be reached")
    texts = ["boil water", "Bring the water to a boil", "find a(n) animal", "", "Ünï 水 " * 200]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(texts, padding=True, truncation=True, max_length=256, return_tensors="pt")
    with torch.no_grad():
        hidden = transformers.BertModel.from_pretrained(folder)(**batch).last_hidden_state
    expected = torch.nn.functional.normalize((hidden * batch["attention_mask"][..., None]).sum(1))

    vectors = list(map(embed, texts))
    np.testing.assert_allclose(list(map(unpack, vectors)), expected, atol=1e-5)
    assert dot(vectors[0], vectors[1]) > 0.75 > 0.5 > dot(vectors[0], vectors[2])
