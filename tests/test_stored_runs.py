"""Runs that earlier releases stored still open.

`stored/format_1.tar.xz` is the smoke run of commit 17d6fba, with only its last checkpoint,
and without the path that Orbax notes in it.
"""

import tarfile
from pathlib import Path

import pytest

from comap_jax.main import main
from tests.runs import SMOKE, results


@pytest.mark.usefixtures("smoke_run")  # It has compiled the same steps.
def test_format_1_resumes_and_evaluates_as_it_did(tmp_path):
    with tarfile.open(Path(__file__).with_name("stored") / "format_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    run = tmp_path / "run"
    before = results(run)

    assert main([*SMOKE, f"--workdir={run}"]) == 2  # The default labels have changed.
    for flags in [], [*SMOKE, "--config.rounds.labels=hindsight"]:
        assert main([*flags, f"--workdir={run}"]) == 0
    assert results(run) == before
    assert main(["--mode=eval", f"--workdir={run}"]) == 0
    *earlier, again = results(run)["evaluations"]
    assert earlier == before["evaluations"]
    assert again["tasks_hash"] == earlier[-1]["tasks_hash"]
    for key in "mean_steps", "invalid_action_rate", "change_nll":
        assert again[key] == pytest.approx(earlier[-1][key], rel=0.1), key
    assert "delta_f1" in again and "word_delta_f1" not in again
    page = (main(["--mode=report", f"--workdir={run}"]), (run / "report.html").read_text())
    assert page[0] == 0 and "Word F1" in page[1] and "Delta-F1" in page[1]
