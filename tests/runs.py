"""The short run that the end-to-end tests share, and ways to look into a workdir."""

import json
from pathlib import Path

from comap_jax import main

# With open gates even an untrained model revises, so every path is taken.
SMOKE = ["--config=smoke", "--config.method.tau_p=0", "--config.method.tau_q=0"]
RELEASED = json.loads((Path(__file__).parent / "stored/released_names.json").read_text())


def manifest(workdir):
    return json.loads((workdir / "config.json").read_text())


def results(workdir):
    return json.loads((workdir / "results.json").read_text())


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def outcome(workdir):
    """All that a run produced, but for its timings."""
    metrics = [row | {"seconds": None} for row in lines(workdir / "metrics.jsonl")]
    episodes = {p.relative_to(workdir): p.read_text() for p in workdir.glob("episodes/*/*")}
    return results(workdir), metrics, episodes


def files(workdir):
    return {path: path.read_bytes() for path in workdir.rglob("*") if path.is_file()}


def config_from(source, flags=()):
    """Reads a config file or a shipped name, with `--config.KEY=VALUE` flags on top."""
    return main.subject_of(*main.parser().parse_known_args([f"--config={source}", *flags]))[0]
