import os
import signal

import pytest

from tests.launch.stage import MAIN, RUN, finish


def test_each_host_gets_its_index_its_gpus_and_the_same_arguments(stage):
    stage.plan([0, 0, 0])
    assert stage.launch("local.sh", "--hosts=3", "--gpus-per-host=2")[0] == 0
    hosts = stage.hosts()
    coordinator = hosts[0]["argv"][2]
    assert int(coordinator.removeprefix("--coordinator=127.0.0.1:")) > 1023
    assert [host["argv"] for host in hosts] == [
        [*MAIN, coordinator, "--hosts=3", f"--host={index}", *RUN] for index in range(3)
    ]
    assert [host["env"]["JAX_LOCAL_DEVICE_IDS"] for host in hosts] == ["0,1", "2,3", "4,5"]


@pytest.mark.parametrize(
    ("statuses", "worst"), [([0, 1], 1), ([134, 2], 2), ([143, 1], 1), ([0, 143], 143)]
)
def test_the_worst_status_is_returned(stage, statuses, worst):
    stage.plan(statuses)
    assert stage.launch("local.sh", "--port=5000")[0] == worst
    assert [host["env"]["JAX_PLATFORMS"] for host in stage.hosts()] == ["cpu", "cpu"]


def test_ctrl_c_reaches_each_host_once(stage):
    stage.plan(["run", "run"])
    process = stage.start("local.sh")
    stage.await_hosts(2)
    os.killpg(process.pid, signal.SIGINT)
    assert finish(process)[0] == 130
    assert [(host["signals"], host["saved"]) for host in stage.hosts()] == [([2], True)] * 2


@pytest.mark.parametrize(
    ("number", "action", "seen"), [(signal.SIGTERM, "run", [15]), (signal.SIGINT, "slow", [2, 2])]
)
def test_only_ctrl_c_is_passed_on_a_second_time(stage, number, action, seen):
    stage.plan([action, action])
    process = stage.start("local.sh")
    stage.await_hosts(2)
    process.send_signal(number)
    stage.await_hosts(2, signalled=True)
    process.send_signal(number)
    assert finish(process)[0] == 128 + number
    assert [host["signals"] for host in stage.hosts()] == [seen, seen]
