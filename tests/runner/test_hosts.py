"""Two real processes, over loopback."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest

from comap_jax import make_env
from comap_jax.data.tasks import fixed_subset
from comap_jax.main import main
from tests.runs import SMOKE, lines, results

ENVIRONMENT = {"JAX_NUM_CPU_DEVICES": "1", "JAX_PLATFORMS": "cpu"}
SLOW_THEN_DEAD = """
import os, sys, time
from comap_jax.training import hosts
address, count, index = (flag.split("=")[1] for flag in sys.argv[1:])
hosts.join(address, int(count), int(index), heartbeat=3)
time.sleep(5 * int(index))
print(hosts.gather(index.encode()), flush=True)
hosts.gather()
if int(index):
    os._exit(9)
hosts.gather()
"""


@contextlib.contextmanager
def two_hosts(folder, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        flags = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--hosts=2"]
    with contextlib.ExitStack() as stack:
        hosts = []
        for index in range(2):
            log = stack.enter_context((folder / f"{index}.log").open("w"))
            command = [sys.executable, *arguments, *flags, f"--host={index}"]
            process = subprocess.Popen(
                command, stdout=log, stderr=log, env=os.environ | ENVIRONMENT
            )
            hosts.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield hosts


def logs(folder):
    return [(folder / f"{index}.log").read_text() for index in range(2)]


@pytest.mark.slow
def test_a_slow_host_is_waited_for_and_a_dead_one_is_not(tmp_path):
    with two_hosts(tmp_path, "-c", SLOW_THEN_DEAD) as (first, second):
        assert second.wait(120) == 9, logs(tmp_path)
        assert first.wait(60) != 0
    assert all("[b'0', b'1']" in log for log in logs(tmp_path))


@pytest.mark.pod
def test_a_run_on_two_hosts_stops_together_and_resumes_on_two_or_one(smoke_run, tmp_path):
    workdir = tmp_path / "two"
    flags = [*SMOKE, "--config.rounds.count=1", "--config.eval.max_episodes=7"]
    flags += "--config.checkpoint.episodes=3", "--config.rollout.rows=1"
    command = "-m", "comap_jax.main", *flags, "--config.mesh.fsdp=2", f"--workdir={workdir}"
    with two_hosts(tmp_path, *command) as hosts:
        while not list(workdir.glob("progress/round_1/training/rollouts.1/*.gz")):
            assert [host.poll() for host in hosts] == [None, None], logs(tmp_path)
            time.sleep(0.01)
        hosts[1].send_signal(signal.SIGTERM)
        assert [host.wait(120) for host in hosts] == [143, 143], logs(tmp_path)
    alone = shutil.copytree(workdir, tmp_path / "one")

    with two_hosts(tmp_path, *command) as hosts:
        assert [host.wait(300) for host in hosts] == [0, 0], logs(tmp_path)
    assert ["report.html" in log for log in logs(tmp_path)] == [True, False]
    assert main([f"--workdir={alone}", "--config.rollout.rows=8"]) == 0

    tasks = fixed_subset(make_env("household").tasks("tuning"), 7)
    for run in workdir, alone:
        stages = [record["stage"] for record in results(run)["evaluations"]]
        assert stages == ["warm_start", "reflection_init", "round_1"]
        for stage in stages:
            assert [e["task_id"] for e in lines(run / f"episodes/{stage}/tuning.jsonl")] == tasks
        rows = [(r["stage"], r["phase"], r.get("step"), *r) for r in lines(run / "metrics.jsonl")]
        assert len(rows) == len(set(rows))
        assert not list(run.glob("progress/*"))
        # The warm start's policy learns from demonstrations alone, on any mesh.
        found, expected = (results(r)["held_out"][1]["policy_nll"] for r in (run, smoke_run))
        assert abs(found / expected - 1) < 0.02
