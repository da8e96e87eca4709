import math

import pytest
import transformers

from benchmarks.speed.agreement import compare
from benchmarks.speed.flops import training_work
from benchmarks.speed.summary import summarise
from benchmarks.speed.workload import SETTINGS, Games
from comap_jax import make_env
from comap_jax.config import resolve
from comap_jax.data.chat import Chat
from comap_jax.data.trees import Example
from tests import tiny


def test_a_ratio_is_all_the_work_over_all_the_time():
    sides = {
        "ours.decoding": {"rates": [2, 6], "outputs": [[1, 2]]},
        "peers.tunix_sampler": {"rates": [1, 1], "outputs": [[1, 2]]},
    }
    ((key, figure),) = summarise(sides, "float32").items()
    assert key == "decode_vs_tunix"
    assert (figure["ratio"], figure["spread"], figure["agree"]) == (pytest.approx(3), [2, 6], True)


def test_different_replies_do_not_agree():
    found = compare([[[1, 2], [3]]], [[[1, 2], [4]]], "float32")
    assert found == {"agree": False, "same_replies": 1, "replies": 2}


@pytest.mark.parametrize(("loss", "agree"), [(1.0001, True), (1.01, False), (math.nan, False)])
def test_losses_agree_only_within_rounding(loss, agree):
    ours, theirs = {"policy": {"norm": 2.0, "loss": loss}}, {"policy": {"norm": 2.0, "loss": 1.0}}
    assert compare(ours, theirs, "float32")["agree"] == agree


def test_flops_by_hand():
    """Three tokens, six visible pairs and one target, in two layers, with adapters of rank 1."""
    matrices = 2 * (2 * 16 * 32 + 2 * 16 * 16 + 3 * 16 * 24)
    adapters = 2 * (2 * 48 + 2 * 32 + 3 * 40)
    frozen = 2 * (3 * matrices + 16 * 40)
    trained = 2 * (3 * adapters + 6 * 2 * 2 * 32)
    steps = [[Example("state", (1, 2), (3,), (4,))]]
    assert training_work(tiny.ARCH, 1, steps) == (2 * frozen + 3 * trained, 3)


def test_the_workload_holds_the_papers_terms_in_one_row_for_each_role(shared_data, alfworld_data):
    chat = Chat(transformers.AutoTokenizer.from_pretrained(shared_data / "qwen3"))
    games = Games(make_env("alfworld", data_dir=str(alfworld_data)), chat, resolve(SETTINGS))
    terms = {}
    for role, (step, _) in games.training(2).items():
        terms[role] = [example["term"] for example in step]
        texts = [(*e["history"], *e["prompt"], *e["target"][:-1]) for e in step]
        assert all(max(texts, key=len)[: len(text)] == text for text in texts)
    assert terms == {
        "policy": ["imitation", "reflection", "refinement"],
        "world_model": ["state", "distillation"],
    }
