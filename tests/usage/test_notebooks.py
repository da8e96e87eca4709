"""Each notebook runs to its end in a real kernel, with smaller settings."""

import os
import re
import sysconfig
from pathlib import Path

import nbclient
import nbformat
import pytest

from tests.runs import results

COLABS = Path(__file__).parents[2] / "colabs"
SMALL_SOKOBAN = """
from comap_jax.configs import sokoban_quickstart

def get_config():
    config = sokoban_quickstart.get_config()
    config.model.name = "scratch-micro"
    config.data.episodes = config.warm_start.rollouts = config.env.max_steps = 2
    config.warm_start.policy.epochs = config.warm_start.world_model.epochs = 1
    config.self_imitation.rounds = 0
    config.optimizer.name = "adamw"
    config.lookahead.budget = 3
    config.train.update(rows=1, row_length=128, fill_rows=False)
    config.rollout.update(slots=1, rows=1)  # Few shapes to compile.
    config.eval.update(max_episodes=1, held_out_episodes=1)
    return config
"""
SMALL_QWEN3 = """
from comap_jax.configs import household_qwen3_small

def get_config():
    config = household_qwen3_small.get_config()
    config.env.max_steps = config.data.episodes = config.reflection_init.episodes = 2
    config.warm_start.rollouts = config.rounds.episodes = config.rounds.demonstrations = 2
    config.prompt.update(max_action_tokens=16, max_observation_tokens=8, max_reflection_tokens=16)
    config.train.loss_chunk = 16
    config.rollout.update(slots=2, rows=2, guesses=0)
    config.eval.update(max_episodes=2, held_out_episodes=1, stages="last")
    return config
"""


def execute(name, folder, variables=(), **settings):
    """Returns all that the notebook printed, and the kinds of data that it displayed."""
    notebook = nbformat.read(COLABS / f"{name}.ipynb", as_version=4)
    (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    assert all(f"\n{key} = " in f"\n{cell.source}" for key in settings)
    cell.source += "".join(f"\n{key} = {value!r}" for key, value in settings.items())
    client = nbclient.NotebookClient(notebook, timeout=900)
    env = os.environ | {"IPYTHONDIR": str(folder / ".ipython"), **dict(variables)}
    client.execute(cwd=folder, env=env)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(o.get("text") or o.get("data", {}).get("text/plain", "") for o in outputs)
    assert not [o for o in outputs if o.output_type == "error"], printed[-2000:]
    return printed, {kind for output in outputs for kind in output.get("data", ())}


@pytest.mark.parametrize("path", sorted(COLABS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_clean_and_uses_only_the_public_surface(path):
    nbformat.validate(notebook := nbformat.read(path, as_version=4))
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    public = {"main", "make_env", "load_agent", "load_model", "load_world_model"}
    assert set(re.findall(r"comap_jax\.(\w+)", code)) <= public
    assert "from comap_jax" not in code and "://" not in code
    assert code.count("REPOSITORY = ") == code.count("git+{REPOSITORY}") == 1
    assert not any(cell.get("outputs") for cell in notebook.cells)


@pytest.mark.slow
def test_train_and_watch_installs_from_the_repository(tmp_path, repository):
    site = Path(sysconfig.get_path("purelib", vars={"base": tmp_path}))
    site.mkdir(parents=True)
    variables = {"PIP_PREFIX": str(tmp_path), "PYTHONPATH": str(site)}
    variables |= {"PIP_NO_DEPS": "1", "PIP_IGNORE_INSTALLED": "1"}  # Ours stays as it is.
    address = f"file://localhost{repository}"
    variables |= {"JAX_NUM_CPU_DEVICES": "1"}
    (tmp_path / "small.py").write_text(SMALL_SOKOBAN)
    settings = {"REPOSITORY": address, "CONFIG": "small.py", "WORKDIR": "my runs/é"}
    printed, kinds = execute("1_train_and_watch", tmp_path, variables, **settings)
    assert (site / "comap_jax/main.py").exists()
    assert results(tmp_path / "my runs/é")["env"] == "sokoban"
    assert "Task test/0" in printed
    assert re.search(r"tree.*[-*] .*\((value|wins|loses|rejected)", printed)
    assert printed.count("ly imagined:") == 4 and " won " in printed
    assert "text/html" in kinds


@pytest.mark.slow
def test_qwen3(tmp_path, shared_data):
    pytest.importorskip("torch")
    from tests.checkpoints import save_random_qwen3

    sizes = {"hidden_size": 8, "num_hidden_layers": 1}
    model = save_random_qwen3(tmp_path / "qwen3", tokenizer_dir=shared_data / "qwen3", **sizes)
    (tmp_path / "small.py").write_text(SMALL_QWEN3)
    optimised = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "0"}  # So large a vocabulary is slow without.
    printed, _ = execute("2_qwen3", tmp_path, optimised, MODEL=str(model), CONFIG="small.py")
    assert results(tmp_path / "runs/qwen3")["stages"][-1] == "round_1"
    assert printed.count("Reflection(") == 2 and printed.count("; revised: ") == 3


@pytest.mark.slow
def test_your_own_environment_is_learned(tmp_path):
    printed, _ = execute("3_your_own_environment", tmp_path)
    last = results(tmp_path / "runs/lift")["evaluations"][-1]
    assert (last["split"], last["episodes"]) == ("test", 50) and last["success_rate"] > 0.5
    assert "Task test/0" in printed


@pytest.mark.slow
def test_compare_runs(tmp_path):
    settings = {"METHODS": ["sft", "comap"], "SEEDS": [0], "ROUNDS": 0}
    printed, kinds = execute("4_compare_runs", tmp_path, **settings)
    assert "household/comap/seed_0 {'warm_start'" in printed and "image/png" in kinds
    assert (tmp_path / "comparison/comparison.csv").exists()
