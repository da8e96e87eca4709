import os
import signal

import pytest

from tests.launch.stage import MAIN, RUN, finish

OPTIONS = ["--gpus-per-node=h100:4", "--nodes=2", "--comment=a b"]


def test_each_node_gets_all_its_gpus_and_the_same_arguments(stage):
    assert stage.launch("slurm.sh", *OPTIONS)[0] == 0
    (sbatch,), (srun,) = stage.calls("sbatch"), stage.calls("srun")[1:]
    both = {"--ntasks-per-node=1", "--cpus-per-task=16"}
    assert {*OPTIONS, *both, "--requeue", "--signal=TERM@300"} <= set(sbatch)
    assert {*both, "--kill-on-bad-exit=0"} <= set(srun)
    assert [host["argv"] for host in stage.hosts()] == [[*MAIN, "--distributed", *RUN]] * 2
    assert [host["env"]["JAX_LOCAL_DEVICE_IDS"] for host in stage.hosts()] == ["0,1,2,3"] * 2


@pytest.mark.parametrize(
    ("plan", "status", "requeues"),
    [([143, 0], 0, 1), ([143], 143, 2), ([2], 2, 0), ([1], 1, 0), ([130], 130, 0)],
)
def test_only_a_saved_run_is_requeued_and_only_so_often(stage, plan, status, requeues):
    stage.plan(*([code, code] for code in plan))
    assert stage.launch("slurm.sh", *OPTIONS, "--max-restarts=2")[0] == status
    assert stage.calls("scontrol") == [["scontrol", "requeue", "77"]] * requeues
    assert len(stage.hosts()) == 2 * (requeues + 1)


def test_a_cancelled_job_saves_and_stays_cancelled(stage):
    stage.plan(["run", "run"])
    process = stage.start("slurm.sh", *OPTIONS)
    stage.await_hosts(2)
    batch = int((stage.folder / "batch.pid").read_text())
    for pid in batch, *(host["pid"] for host in stage.hosts()):
        os.kill(pid, signal.SIGTERM)
    assert finish(process)[0] == 143
    assert [host["saved"] for host in stage.hosts()] == [True, True]
    assert not stage.calls("scontrol")
