import pytest

from comap_jax.core import FitConfig, Generate, NllLoss
from comap_jax.core.harness import Progress
from tests import trained


def echoing():
    return trained.method("sft", lambda role, text, request: trained.says(text.upper())).harness


def shout(item):
    chat = trained.chat()
    return chat.decode((yield Generate("policy", chat.encode(item), 8)).tokens)


@pytest.mark.parametrize(("items", "found"), [(["a", "b"], ["A", "B"]), ([], [])])
def test_items_are_annotated_in_order_with_no_game_and_only_once(items, found, tmp_path):
    h = echoing()
    h.env.start = None
    for _ in range(2):  # The second time it is resumed.
        h.progress = Progress(tmp_path)
        assert h.annotate("labels", {}, items, shout, str) == found
    assert len(h.backend.requests) == len(items)


def test_fits_on_one_curve_number_their_updates_through():
    h, rows = echoing(), []

    def fit(weights, data, loss, settings, seed, report, *_):
        for step in 1, 2:
            report({"step": step, "loss": 0.0, "tokens": step, "decision_steps": step})
        return weights, None

    h.log, h.backend.fit = rows.append, fit
    learner = h.on_one_curve()
    for _ in range(2):
        learner.fit("policy", [], [h.demonstrations[0].steps[:2]], NllLoss(), FitConfig(epochs=1))
    assert [row.get("step") for row in rows] == [1, 2, None, 3, 4, None]
    assert h.costs.trained_tokens == 4
