"""Runs the launchers among stand-ins. The PATH is closed, so no real tool can be reached."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
STAND_INS = Path(__file__).with_name("stand_ins")
SYSTEM = (
    *("awk", "bash", "cat", "cp", "date", "dirname", "env", "flock", "gzip", "ln", "mkdir"),
    *("mktemp", "printenv", "rm", "sed", "setsid", "sleep", "tar", "true", "wc"),
)
SECRET = """hf_s3cret 'and' "$$more" \\n"""
MAIN = ["-m", "comap_jax.main"]
RUN = [
    "--config=smoke",
    "--workdir=gs://bucket/a run",
    '--config.eval.splits=("valid_unseen",)',
    "--config.env.data_dir=/it's  $HOME/$(date)/`date`/$$/$(STAGE)/{a,b}/*",
    "--config.model.name",
    "~/é; back\\slash & 50% #x !y\nline: two $$",
    "",
]


class Stage:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        for name in "bin", "cloud", "hosts", "image", "system", "tmp":
            (folder / name).mkdir(parents=True)
        for name in SYSTEM:
            (folder / "system" / name).symlink_to(shutil.which(name))
        for name in "gcloud", "sbatch", "srun":
            (folder / "bin" / name).symlink_to(STAND_INS / f"{name}.sh")
        for name in "docker", "scontrol", "xpk":
            (folder / "bin" / name).symlink_to(STAND_INS / "recorder.sh")
        for name in "python3", "sudo":
            (folder / "image" / name).symlink_to(STAND_INS / "installer.sh")
        python = folder / "bin" / "python"
        python.write_text(
            f'#!/bin/sh\nexec "{sys.executable}" -IS "{STAND_INS}/product.py" "$@"\n',
        )
        python.chmod(0o755)
        self.env = {
            "PATH": f"{folder}/bin:{folder}/system",
            "STAGE": str(folder),
            "TMPDIR": str(folder / "tmp"),
            "HF_TOKEN": SECRET,
        }
        self.write("calls", "")
        self.write("states", "ACTIVE")
        self.plan([0, 0])

    def write(self, name, text=""):
        (self.folder / name).write_text(text)

    def plan(self, *attempts):
        self.write("plan.json", json.dumps(attempts))

    def spawn(self, *command):
        """Starts a command as a terminal would: in its own process group, with Ctrl-C working."""
        process = subprocess.Popen(
            ["env", "--default-signal=INT,HUP", *command],
            cwd=self.folder,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.processes.append(process)
        return process

    def start(self, script, *options, run=RUN):
        return self.spawn(ROOT / "launch" / script, "--python=python", *options, "--", *run)

    def launch(self, script, *options, run=RUN):
        return finish(self.start(script, *options, run=run))

    def hosts(self):
        """What each host saw, by attempt and then by host."""
        return [json.loads(p.read_text()) for p in sorted(self.folder.glob("hosts/*.json"))]

    def calls(self, *words, log="calls"):
        """The calls of stand-in tools that have all these words."""
        lines = (self.folder / log).read_text().split("\0\n\0")[:-1]
        return [call for line in lines if set(words) <= set(call := line.split("\0"))]

    def await_hosts(self, count, signalled=False):
        until(lambda: sum(bool(h["signals"]) or not signalled for h in self.hosts()) == count)

    def close(self):
        for process in self.processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            process.stdout.close()
        for host in self.hosts():
            if host["running"]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(host["pid"], signal.SIGKILL)


def finish(process):
    output, _ = process.communicate(timeout=60)
    return process.returncode, output


def until(condition):
    end = time.time() + 60
    while not condition():
        assert time.time() < end
        time.sleep(0.01)
