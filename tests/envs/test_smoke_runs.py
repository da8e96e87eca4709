"""`--config=smoke` on the further benchmarks. Each run compiles anew, so most only prompt."""

import csv

import pytest

from comap_jax.main import main
from tests.envs.openenv_server import serving
from tests.runs import results

pytestmark = pytest.mark.slow
LESS = {"data.episodes": 24, "env.max_steps": 4, "eval.watch": False}
LESS |= {"rl.rounds": 1, "rl.iterations": 1}


def smoke(workdir, name, method, **more):
    """Returns the last evaluation."""
    keys = {"env.name": name, "method.name": method} | {f"env.{k}": v for k, v in more.items()}
    flags = [f"--config.{key}={value}" for key, value in (LESS | keys).items()]
    assert main(["--config=smoke", f"--workdir={workdir}", *flags]) == 0
    *_, last = results(workdir)["evaluations"]
    assert (last["episodes"], last["lost_episodes"]) == (8, 0) and last["mean_steps"] >= 1
    return last


def test_intercode_sql(tmp_path, shared_data):
    last = smoke(tmp_path, "intercode_sql", "react", data_dir=shared_data / "intercode_sql")
    assert last["stage"] == "prompting"


def test_role_agent_on_search_qa(tmp_path):
    assert smoke(tmp_path, "search_qa", "role_agent")["stage"] == "round_1"


def test_gym(tmp_path):
    smoke(tmp_path, "gym", "react", game="textarena:GuessTheNumber-v0")


def test_openenv(tmp_path):
    with serving(games=16) as url:
        last = smoke(tmp_path, "openenv", "react", url=url, options='{"action_field": "guess"}')
    assert last["invalid_action_rate"] > 0  # Its weights are random.


def test_tau_bench_shows_doing_nothing_in_every_table(tmp_path, tau_bench_data, capsys):
    keys = {"data_dir": tau_bench_data, "game": "airline", "options": '{"trials": 2}'}
    last = smoke(tmp_path / "run", "tau_bench", "react", **keys)
    floor = last["env"]["do_nothing_success_rate"]
    assert 0 < floor < 1 and last["env"]["pass^1"] == last["success_rate"]
    assert "Do nothing" in (tmp_path / "run/report.html").read_text()
    capsys.readouterr()
    assert main(["--mode=compare", str(tmp_path / "run"), f"--output={tmp_path}/both"]) == 0
    assert "do nothing" in capsys.readouterr().out
    with (tmp_path / "both/comparison.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert float(row["do_nothing_success"]) == floor and row["pass^2"]
    ends = [float(row[f"success_{end}"]) for end in ("low", "high")]
    assert ends == pytest.approx(last["success_ci95"]) and ends[1] - ends[0] > 0.48


def test_a_method_that_learns_still_needs_demonstrations(tmp_path, capsys):
    flags = ["--config.env.name=gym", "--config.env.game=textarena:GuessTheNumber-v0"]
    assert main(["--config=smoke", f"--workdir={tmp_path}", *flags]) == 2
    assert "has no expert" in capsys.readouterr().err
