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
        ("You see a mug 1.", "you see a MUG 1", 1),
        ("You see a desk.", "You see a desk.", 1),  # Nothing changed, and nothing was foreseen.
        ("You see a desk.", "You see a mug 1.", 0),  # Copying the current state earns nothing.
        ("You see a mug 1.", "You see a desk.", 0),
        ("You see a mug 1.", "You see a mug 2 and a pen.", 2 * 1 / (2 + 5)),
    ],
)
def test_delta_f1(imagined, real, expected):
    assert metrics.delta_f1("You see a desk.", imagined, real) == pytest.approx(expected)


def test_changed_tokens():
    assert metrics.changed_tokens((1, 2, 3, 4), (1, 2, 9, 9, 4, 5)) == [0, 0, 1, 1, 0, 1]


def test_revision_rates():
    returns = [(0.5, 0.9), (0.0, 0.1), (0.5, 0.5), (0.9, 0.0), (0.1, 0.2)]
    assert metrics.revision_rates(returns) == {"urr": 0.4, "hrr": 0.2, "brp": 0.6}
    assert metrics.revision_rates([]) == {"urr": None, "hrr": None, "brp": None}


def test_task_metrics():
    good, bad = Step("look", "A room."), Step("fly", REJECTED)
    episodes = [Episode("a", True, 1, "", (good,)), Episode("b", False, 0.5, "", (good, bad, good))]
    expected = dict(success_rate=0.5, mean_reward=0.75, mean_steps=2, invalid_action_rate=0.25)
    assert expected.items() <= metrics.task_metrics(episodes, ENV).items()
