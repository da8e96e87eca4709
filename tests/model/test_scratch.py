import random

import pytest
import transformers

from comap_jax.data.chat import Chat
from comap_jax.model import scratch

CORPUS = ["go to cabinet 3", "On the cabinet 3, you see mug 1 mug 2.", "Put a mug in cabinet."]


@pytest.fixture(scope="module")
def tokenizer():
    return scratch.build_tokenizer(CORPUS, phrases=["A long prompt.\n"])


def test_names_with_numbers_and_stock_phrases_are_single_tokens(tokenizer):
    chat = Chat(tokenizer)

    def pieces(text):
        return [chat.decode((token,)) for token in chat.encode(text)]

    assert pieces(CORPUS[1]) == ["On the", " cabinet 3", ", you see", " mug 1", " mug 2", "."]
    assert pieces(CORPUS[2]) == ["Put a", " mug", " in", " cabinet", "."]
    assert pieces("A long prompt.\n") == ["A long prompt.\n"]


def test_any_text_survives_and_stays_text_after_saving(tokenizer, tmp_path):
    tokenizer.save_pretrained(tmp_path)
    chat, loaded = Chat(tokenizer), Chat(transformers.AutoTokenizer.from_pretrained(tmp_path))
    rng = random.Random(0)
    for _ in range(100):
        text = "".join(rng.choices([*CORPUS, "<|act|>", "<|observe|>", "é", "猫", " ", "\n"], k=5))
        assert loaded.encode(text) == chat.encode(text)
        assert loaded.decode(loaded.encode(text)) == text
        assert not set(loaded.encode(text)) & set(loaded.stop_ids)
    assert loaded.stop_ids == chat.stop_ids
