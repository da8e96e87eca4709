"""The package as a stranger gets it: outside the checkout, with no extra."""

import importlib.metadata
import os
import re
import shlex
import subprocess
import sys

import pytest

from comap_jax.configs import shipped, sweeps
from comap_jax.envs import ENVIRONMENTS
from comap_jax.errors import missing_extra
from comap_jax.main import MODES
from tests.runs import results

OUTSIDE = """
import socket, threading, httpx, comap_jax
from comap_jax.main import main

assert main(["--mode=export", "--workdir=a", "--output=out"]) == 0
episodes = "--source=a/episodes/round_2/tuning.jsonl"
assert main(["--mode=score", "--workdir=out", episodes, "--depth=1", "--output=out"]) == 0
with comap_jax.load_world_model("out/world_model") as model:
    assert model.predict([["A room."]], ["look"])[0].log_probability < 0

listener = socket.create_server(("127.0.0.1", 0))
socket.create_server = lambda *_, **__: listener
threading.Thread(target=main, args=[["--mode=serve", "--workdir=a"]], daemon=True).start()
url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1/chat/completions"
body = {"messages": [{"role": "user", "content": "A room."}]}
assert httpx.post(url, json=body, trust_env=False, timeout=120).json()["step"]["imagined"]
"""


def test_help_lists_every_mode_and_config_without_importing_jax(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "comap_jax.main", "--help"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert all(f"\n  {mode} " in done.stdout for mode in MODES)
    assert all(name in done.stdout for name in [*shipped(), *sweeps.shipped()])
    assert "jaxlib" not in done.stderr and "transformers" not in done.stderr


def test_each_accelerator_and_benchmark_has_an_extra():
    extras = importlib.metadata.metadata("comap_jax").get_all("Provides-Extra")
    built_in = {"household", "sokoban", "frozenlake", "intercode_sql", "tau_bench", "search_qa"}
    assert {"cuda", "tpu", *ENVIRONMENTS} - set(extras) == built_in


def test_a_missing_extra_gives_a_command_that_needs_no_checkout():
    message = str(missing_extra("WebShop", "webshop"))
    assert "Run: pip install nltk 'rapidfuzz>=3' regex\n" in message
    assert 'pip install -e ".[webshop]"' in message


@pytest.mark.slow
def test_a_wheel_installs_a_package_that_runs(tmp_path, repository):
    """The first notebook's test installs from a git URL."""
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}

    def run(python, *arguments, status=0):
        command = [python, "-m", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stderr[-2000:]
        return done.stderr

    run(sys.executable, "pip", "wheel", "--no-deps", repository)
    run(sys.executable, "venv", "clean")
    python = tmp_path / "clean/bin/python"
    run(python, "pip", "install", "--no-compile", *tmp_path.glob("*.whl"))
    run(python, "comap_jax.main", "--config=smoke", "--workdir=a")
    assert results(tmp_path / "a")["stages"][-1] == "round_2"
    assert "DecompressionStream" in (tmp_path / "a/report.html").read_text(encoding="utf-8")
    refusal = run(python, "comap_jax.main", "--config=scienceworld_cpu", "--workdir=b", status=2)
    assert "pip install scienceworld==1.2.3" in refusal
    refusal = run(python, "comap_jax.main", "--mode=serve", "--workdir=a", status=2)
    run(python, *shlex.split(re.search("Run: (.*)", refusal)[1]), "--no-compile")
    (tmp_path / "outside.py").write_text(OUTSIDE)
    run(python, "outside")
    assert {"scores.json", "prompting.json"} <= {path.name for path in tmp_path.glob("out/**/*")}
