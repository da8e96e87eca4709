import json
import shutil

import pytest

from benchmarks import gains
from comap_jax.workdir import Workdir


def test_it_prints_the_first_and_the_last_stages_success(smoke_run, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["gains", str(smoke_run)])
    gains.main()
    first, *_, last = Workdir(smoke_run).read_results()["evaluations"]
    expected = f"{last['split']}: {first['success_rate']:.1%} to {last['success_rate']:.1%}"
    assert expected in capsys.readouterr().out


def test_a_run_that_evaluated_only_its_last_stage_is_refused(
    smoke_run, tmp_path, monkeypatch, capsys
):
    stored = shutil.copytree(smoke_run, tmp_path / "run") / "config.json"
    record = json.loads(stored.read_text())
    record["config"]["eval"]["splits"] = ["valid_seen"]
    stored.write_text(json.dumps(record))
    monkeypatch.setattr("sys.argv", ["gains", str(stored.parent)])
    with pytest.raises(SystemExit, match="2"):
        gains.main()
    assert "eval.stages=last" in capsys.readouterr().err
