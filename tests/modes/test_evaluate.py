import shutil

from comap_jax.main import main
from tests.runs import lines, results


def test_eval_adds_records_and_replaces_none(smoke_run, tmp_path):
    workdir = shutil.copytree(smoke_run, tmp_path / "moved")
    splits = '--config.eval.splits=("tuning", "valid_unseen")'
    assert main(["--mode=eval", f"--workdir={workdir}", splits]) == 0
    *before, again, new = results(workdir)["evaluations"]
    assert before == results(smoke_run)["evaluations"]
    assert again == before[-1] | {"repeat": 1}
    assert (new["stage"], new["split"]) == ("round_2", "valid_unseen")
    assert len(lines(workdir / "episodes/round_2/valid_unseen.jsonl")) == 8


def test_eval_cannot_change_what_defines_the_run(smoke_run, capsys):
    assert main(["--mode=eval", f"--workdir={smoke_run}", "--config.model.name=scratch-tiny"]) == 2
    assert "model.name" in capsys.readouterr().err
