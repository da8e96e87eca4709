import random

import pytest

from comap_jax.methods.comap import evaluation
from comap_jax.methods.comap.lessons import ComapExamples
from tests import scripted
from tests.scripted import Corridor, drive, says


def test_a_review_scores_the_draft_and_values_the_revision():
    agent = scripted.agent()
    revised = [says("wait"), says("cell 1"), says("right", p=0.9)]
    kept = [says("right"), says("cell 3 glows"), says("")]
    episode, _ = drive(agent.play("t", "cell 1", 9, agent.decide), revised + kept, Corridor(1))

    write = ComapExamples(agent.transcript, agent.config.method, random.Random(0))
    review, _ = drive(evaluation._review(agent, write, episode, {("t", 0)}, 9), game=Corridor(1))

    # Waiting really leads to "cell 1", as imagined, although "cell 2" was observed.
    assert review.accuracies == pytest.approx([1, 2 / 3])
    assert review.returns == [pytest.approx((0.95**2, 0.95))]
    changed = [
        tuple(t for t, weight in zip(e.target, e.weights, strict=True) if weight)
        for e in review.changes
    ]
    assert list(map(scripted.chat().decode, changed)) == ["", " 3"]
