"""A run is evaluated and played only with the embedder that it began with."""

import json
import shutil

import numpy as np
import pytest
import tokenizers

from comap_jax.main import main
from comap_jax.model import huggingface
from tests.methods.proplay.test_proplay_runs import cook, flags, memories
from tests.runs import files
from tests.servers import ScriptedChat


def field(number, value):
    """One field of a protocol buffer."""

    def varint(n):
        return bytes([n]) if n < 128 else bytes([n % 128 + 128]) + varint(n // 128)

    if isinstance(value, int):
        return varint(8 * number) + varint(value)
    return varint(8 * number + 2) + varint(len(value)) + value


def message(*fields):
    return b"".join(field(*pair) for pair in fields)


def save_embedder(folder, seed=0, word="tea"):
    """Saves an ONNX model that looks each token up in a random table."""
    values = np.random.default_rng(seed).normal(size=(2, 4)).astype("<f4").tobytes()
    table = message((1, 2), (1, 4), (2, 1), (8, b"table"), (9, values))
    node = message((1, b"table"), (1, b"input_ids"), (2, b"out"), (4, b"Gather"))
    ids, out = (
        message((1, name), (2, field(1, field(1, dtype))))
        for name, dtype in ((b"input_ids", 7), (b"out", 1))
    )
    graph = message((1, node), (2, b"lookup"), (5, table), (11, ids), (12, out))
    (folder / "onnx").mkdir(parents=True, exist_ok=True)
    (folder / "onnx/model.onnx").write_bytes(message((1, 8), (7, graph), (8, field(2, 13))))
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, word: 1}, "?"))
    words.save(str(folder / "tokenizer.json"))


@pytest.fixture
def start(tmp_path):
    """Makes a run with an embedder, and returns what runs a mode on it."""
    with ScriptedChat(cook) as server:

        def start(embedder, run=tmp_path / "run"):
            settings = f"proplay.embedder={embedder}", "eval.splits=test", "eval.max_episodes=1"
            assert main(flags(run, server.url, *settings)) == 0
            return lambda mode, *more: main([f"--mode={mode}", f"--workdir={run}", *more])

        yield start


def test_a_folder_may_move_but_not_change(start, tmp_path, capsys):
    save_embedder(folder := tmp_path / "embedder")
    run = start(folder)
    moved, before = shutil.copytree(folder, tmp_path / "moved"), files(tmp_path / "run")
    for mode, change in ("eval", {"seed": 1}), ("eval", {"word": "milk"}), ("play", {"seed": 1}):
        save_embedder(folder, **change)
        assert run(mode) == 2
        assert "another proplay.embedder" in capsys.readouterr().err
    assert files(tmp_path / "run") == before
    assert run("eval", f"--config.proplay.embedder={moved}") == 0


def test_a_run_that_stored_only_the_networks_fingerprint(start, tmp_path):
    save_embedder(folder := tmp_path / "embedder")
    run, path = start(folder), tmp_path / "run/memory/prompting/test.json"
    stored = json.loads(path.read_text())
    del stored["memory"]["embedder_revision"]
    stored["memory"]["embedder"] = stored["memory"]["embedder"][:16]
    path.write_text(json.dumps(stored))
    assert run("eval") == 0
    save_embedder(folder, seed=1)
    assert run("eval") == 2


def test_the_hubs_model_is_taken_at_the_runs_commit(start, tmp_path, monkeypatch):
    def download(name, revision, patterns, expected):
        return tmp_path / (revision or latest)

    monkeypatch.setattr(huggingface, "download", download)
    save_embedder(tmp_path / (latest := "first"))
    run = start("owner/embedder")
    save_embedder(tmp_path / (latest := "second"), seed=1)
    assert run("eval") == 0
    stored = memories(tmp_path / "run")
    assert stored["test.1.json"] == stored["test.json"]
