import pytest
import scipy.stats

from comap_jax.data.episodes import Episode, Step
from comap_jax.evaluation import metrics
from tests.scripted import ENV, REJECTED


@pytest.mark.parametrize(("successes", "trials"), [(0, 8), (8, 8), (1, 1), (81, 134), (3, 200)])
def test_the_interval_matches_scipy(successes, trials):
    expected = scipy.stats.binomtest(successes, trials).proportion_ci(method="wilson")
    assert metrics.wilson_interval(successes, trials) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("imagined", "real", "expected"),
    [
        ("ab", "ab", 1),
        ("b", "ab", 1),  # What was known need not be repeated.
        ("a", "a", 1),  # Nothing changed, and nothing was foreseen.
        ("a", "ab", 0),  # Copying the current state earns nothing.
        ("ab", "a", 0),
        ("", "a", 0),  # No fact can be read.
        ("abc", "abde", 2 * 1 / (2 + 3)),
    ],
)
def test_delta_f1(imagined, real, expected):
    assert metrics.delta_f1({"a"}, set(imagined), set(real)) == pytest.approx(expected)


def test_a_wrong_object_scores_nothing_and_the_echo_is_the_floor():
    desk = "The desk 1 holds mug 1 and pen 1."
    mug, pen = (f"You now have {thing} 1." for thing in ("mug", "pen"))
    assert metrics.scores(ENV, desk, "take mug 1 from desk 1", pen, mug) == (0, 1)
    assert metrics.scores(ENV, desk, "take cup 1 from desk 1", REJECTED, REJECTED) == (1, 0)


def test_changed_tokens():
    assert metrics.changed_tokens((1, 2, 3, 4), (1, 2, 9, 9, 4, 5)) == [0, 0, 1, 1, 0, 1]
    assert metrics.changed_tokens((1, 2, 2), (2, 2, 1)) == [1, 0, 1]


def test_revision_rates_have_the_papers_denominators():
    changed = [(True, True), (True, False), (False, True), (False, True), (False, False)]
    assert metrics.revision_rates(changed, 5, 8) == {"urr": 2 / 10, "hrr": 1 / 10, "brp": 2 / 5}
    assert metrics.revision_rates(changed, 15, 4) == {"urr": 6 / 10, "hrr": 3 / 10, "brp": 2 / 5}
    assert metrics.revision_rates([], 3, 8) == {"urr": None, "hrr": None, "brp": None}


def test_task_metrics():
    good, bad = Step("look", "A room."), Step("fly", REJECTED)
    episodes = [Episode("a", True, 1, "", (good,)), Episode("b", False, 0.5, "", (good, bad, good))]
    expected = dict(success_rate=0.5, mean_reward=0.75, mean_steps=2, invalid_action_rate=0.25)
    assert expected.items() <= metrics.task_metrics(episodes, ENV).items()
