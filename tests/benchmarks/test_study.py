import json
import shutil

import pytest

from benchmarks.study import pages, records, tables
from tests.runs import lines, results


def stored(folder, seeds):
    """A row with one string of wins for each seed."""
    folder.mkdir()
    for seed, won in seeds.items():
        record = {"format_version": records.FORMAT_VERSION, "seed": seed, "config": {}}
        record |= {"privileges": [], "training": {"env_steps": 1000 + 1000 * seed}}
        last = {"split": "test", "success_rate": 1.0, "draft_only_success_rate": 0.25}
        record |= {"won": {"test": won}, "stages": [last]}
        (folder / f"seed_{seed}.json").write_text(json.dumps(record))
    return records.Row(folder)


@pytest.mark.parametrize("page", pages.PAGES, ids=lambda page: page.name)
def test_the_manuals_tables_are_those_of_the_stored_results(page):
    text = page.read_text("utf-8")
    assert "<!-- study:" in text and pages.filled(text) == text


def test_a_lead_is_paired_over_the_seeds_that_both_rows_have(tmp_path):
    rows = {
        "ours": stored(tmp_path / "a", {0: "0000", 1: "1111"}),
        "theirs": stored(tmp_path / "b", {1: "0111"}),
    }
    *_, ours, theirs = tables.success(rows, ["test"], "ours").splitlines()
    assert ours.startswith("| `ours` | 2 | 1,500 | none | 50.0 (")
    assert "| 75.0 (" in theirs and "| 25.0 | +25.0 (" in theirs


def test_seeds_with_other_settings_are_refused(tmp_path):
    stored(tmp_path / "a", {0: "0", 1: "1"})
    path = tmp_path / "a/seed_1.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"config": {"data.episodes": 1}}))
    with pytest.raises(ValueError, match="different settings"):
        records.Row(path.parent)


def test_a_record_holds_the_runs_wins_and_steps(smoke_run, tmp_path):
    run = shutil.copytree(smoke_run, tmp_path / "household/comap/seed_0")
    records.collect([str(run)], tmp_path / "results")
    row, last = records.Row(tmp_path / "results/household_study/comap"), results(run)["evaluations"]
    last = [record for record in last if not record.get("watched")][-1]
    episodes = lines(run / "episodes" / last["stage"] / f"{last['split']}.jsonl")
    wins = [e["success"] for e in sorted(episodes, key=lambda e: e["task_id"])]
    assert row.won([last["split"]]).tolist() == [wins]
    assert row.drafts([last["split"]]) == pytest.approx(last["draft_only_success_rate"])
    assert row.cost("env_steps") == results(run)["costs"]["training"]["env_steps"]
