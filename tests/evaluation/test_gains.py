"""A run against its start, its success by task type, and its settings without secrets."""

import numpy as np
import pytest
from scipy import stats

from comap_jax.core import Episode
from comap_jax.evaluation import gains, overview
from comap_jax.evaluation.settings import public_settings
from comap_jax.main import main

STAGES = "start", "round_1", "round_2"
WON = np.random.default_rng(0).random((3, 80)) < [[0.3], [0.8], [0.6]]
OUTCOMES = {(s, "tuning"): dict(enumerate(won)) for s, won in zip(STAGES, WON, strict=True)}


def run(hashes="aaa"):
    records = [
        {"stage": stage, "split": "tuning", "success_rate": won.mean(), "tasks_hash": tasks}
        for stage, won, tasks in zip(STAGES, WON, hashes, strict=True)
    ]
    return {"stages": STAGES, "evaluations": [*records, records[-1] | {"split": "test"}]}


def experience(stage, **figures):
    return {"stage": stage, "phase": "experience", **figures}


def test_the_last_and_the_best_stage_are_paired_with_the_start():
    against, beside = gains.grids(run(), [experience("round_1", own_gain=0.5)], OUTCOMES)
    assert [row[0] for row in against.rows] == ["Start: start", "Last: round_2", "Best: round_1"]
    for row, won in zip(against.rows[1:], WON[:0:-1] * 100.0, strict=True):
        low, high = stats.ttest_rel(won, WON[0] * 100.0).confidence_interval()
        assert row[2:] == [f"{np.mean(won - WON[0] * 100):+.1f}", f"{low:+.1f} to {high:+.1f}"]
    assert [row[1] for row in beside.rows] == ["+50.0", against.rows[1][2]]


def test_other_tasks_are_not_compared_and_missing_episodes_give_no_interval():
    assert not list(gains.grids(run("abb"), [], OUTCOMES))
    assert next(gains.grids(run(), [], {})).rows[1][3] == "-"


def test_the_own_gain_is_the_gates_or_else_that_of_training():
    rates = ("round_1", 0.1), ("round_1", 0.3), ("round_2", 0.9), ("round_3", 0.5)
    rows = [experience(stage, success_rate=rate) for stage, rate in rates]
    assert gains.own_gain(rows)[0] == pytest.approx(0.3)
    assert gains.own_gain(rows[:2])[0] is None
    gated = [row | {"own_gain": gain} for row, gain in zip(rows, (0.25, 0, 0.5, 0), strict=True)]
    assert gains.own_gain(gated)[0] == 0.75


def test_a_real_run_shows_both_rules(smoke_run, capsys):
    assert main(["--mode=report", f"--workdir={smoke_run}"]) == 0
    page = (smoke_run / "report.html").read_text()
    for text in capsys.readouterr().out, page:
        assert "Start: warm_start" in text and "training success, round_1 to round_2" in text
    assert "round_2, tuning: success by task type" in page


def test_success_by_task_type():
    played = [
        Episode("t", won, 0, "", (), task_type=t) for t, won in (("b", 1), ("a", 0), ("b", 0))
    ]
    (table,) = overview.by_type("x", played)
    assert [row[:3] for row in table.rows] == [["a", "1", "0.0%"], ["b", "2", "50.0%"]]
    assert not overview.by_type("x", [Episode("t", True, 0, "", ())])


@pytest.mark.parametrize(
    ("key", "value", "shown"),
    [
        ("url", "https://me:p@ss@host/v1?key=s#t", "https://host/v1"),
        ("api_key", "s", "(hidden)"),
        ("max_tokens", 3, 3),
        ("options", '{"a": [{"Authorization": "s"}]}', '{"a": [{"Authorization": "(hidden)"}]}'),
        ("options", '{"db": "pg://u:s@host", "n": 1}', '{"db": "pg://host", "n": 1}'),
        ("options", '{"key": "s"', "(hidden)"),
    ],
)
def test_settings_hold_no_secret(key, value, shown):
    assert public_settings({"config": {"env": {key: value}}}) == {f"env.{key}": shown}
