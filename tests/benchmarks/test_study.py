import json
import shutil

import numpy as np
import pytest
from scipy import stats

from benchmarks.study import claims, pages, records
from comap_jax.config import defines_run, flatten, resolve
from comap_jax.evaluation.comparison.intervals import Estimate
from comap_jax.modes.sweep import grid


@pytest.mark.parametrize("page", pages.PAGES, ids=lambda page: page.name)
def test_the_manual_shows_what_the_result_files_hold(page):
    text = page.read_text("utf-8")
    assert "<!-- study: main -->" in text and pages.filled(text, pages.read_rows()) == text


def test_the_result_files_are_of_the_sweep_as_it_is_shipped():
    planned = {(run.method, run.config.seed): run.config for run in grid.plan("alfworld_study", {})}
    paths = list(pages.RESULTS.glob("*/*.json"))
    assert paths
    for path in paths:
        record = json.loads(path.read_text())
        config = planned[path.parent.name, record["seed"]]
        stored = resolve(record["config"], {"seed": record["seed"]})
        assert all(stored[k] == value for k, value in flatten(config) if defines_run(k, config))


def test_the_outcomes_by_task_agree_with_the_runs_own_rates():
    row = pages.read_rows()["comap"]
    for way, key in (records.AGENT, "success_rate"), ("drafts", "draft_only_success_rate"):
        rates = [row.won(way, [split]).mean(1) for split in records.SPLITS]
        assert np.mean(rates, 0) == pytest.approx(row.figure(key))


def test_a_row_needs_all_its_seeds_and_one_setting(tmp_path):
    folder = shutil.copytree(pages.RESULTS / "comap", tmp_path / "comap")
    assert records.Row(folder, [0, 1, 2]) and not records.Row(folder, [0, 1, 7])
    record = json.loads((path := folder / "seed_1.json").read_text())
    path.write_text(json.dumps(record | {"config": {}}))
    with pytest.raises(ValueError, match="different settings"):
        records.Row(folder, [0, 1, 2])


def test_an_interval_over_seeds_is_scipys():
    values = np.array([0.01, 0.04, 0.02])
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert claims.over_seeds(values)[1:] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("low", "high", "papers", "expected"),
    [
        (0.001, 0.02, (9.0,), "Reproduced at this scale"),
        (-0.01, 0.05, (9.0, 24.0), "Not reproduced"),
        (-0.01, 0.10, (9.0, 24.0), "Undecided"),
        (-0.01, 0.01, (), "Undecided"),
        (-0.02, -0.01, (), "Not reproduced"),
        (np.nan, np.nan, (9.0,), "Undecided"),
    ],
)
def test_verdicts(low, high, papers, expected):
    assert claims.verdict(Estimate((low + high) / 2, low, high), papers) == expected
