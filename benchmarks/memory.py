"""Runs ten times the usual number of rounds, and prints the process's memory after each. Linux."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from comap_jax.config import default_config
from comap_jax.workdir import Workdir
from tests.runs import SMOKE

USUAL = default_config().rounds.count


def peak_megabytes(process: subprocess.Popen[bytes]) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+) kB", status)[0]) / 1024


def main() -> None:
    peaks = {}
    with tempfile.TemporaryDirectory() as folder:
        # One more round keeps the report's libraries out of the last reading.
        flags = f"--workdir={folder}", f"--config.rounds.count={10 * USUAL + 1}", *sys.argv[1:]
        command = [sys.executable, "-m", "comap_jax.main", *SMOKE, *flags]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        for number in range(1, 10 * USUAL + 1):
            while f"round_{number}" not in Workdir(folder).finished_stages():
                if process.poll() is not None:
                    sys.exit(f"It ended with status {process.returncode}: {' '.join(command)}")
                time.sleep(0.2)
            peaks[number] = peak_megabytes(process)
            print(f"round {number}: {peaks[number]:.0f} MiB", flush=True)
        process.kill()
        process.wait()
    print(f"Round {10 * USUAL} against round {USUAL}: {peaks[10 * USUAL] / peaks[USUAL]:.3f}")


if __name__ == "__main__":
    main()
