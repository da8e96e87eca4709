"""Kills the smoke run at random moments, and holds each resumed run against an unbroken one."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.runs import SMOKE, outcome

# Saves are made so often that many of the kills land inside one.
OFTEN = "--config.checkpoint.seconds=0.2", "--config.checkpoint.episodes=6"


def run(workdir: Path, seconds: float | None = None) -> bool:
    """Returns whether it finished before it was killed."""
    command = [sys.executable, "-m", "comap_jax.main", *SMOKE, *OFTEN, f"--workdir={workdir}"]
    try:
        done = subprocess.run(command, timeout=seconds, capture_output=True, text=True)
    except subprocess.TimeoutExpired:  # It was sent SIGKILL.
        return False
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=35, help="the latest moment of a kill")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng, kills = random.Random(args.seed), 0
    with tempfile.TemporaryDirectory() as folder:
        run(unbroken := Path(folder, "unbroken"))
        while kills < args.kills:
            workdir = Path(tempfile.mkdtemp(dir=folder))
            while not run(workdir, rng.uniform(0, args.seconds) if kills < args.kills else None):
                kills += 1
                phases = [str(p.relative_to(workdir)) for p in workdir.glob("progress/*/*/*")]
                print(f"kill {kills}: {json.dumps(sorted(phases))}", flush=True)
            if outcome(workdir) != outcome(unbroken):
                sys.exit("A resumed run differs from the unbroken one.")
            print("The resumed run equals the unbroken one.", flush=True)


if __name__ == "__main__":
    main()
