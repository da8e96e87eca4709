import os
import signal
import subprocess

import pytest

from tests.launch.stage import MAIN, RUN, SECRET, finish, until

OPTIONS = ["--project=p", "--zone=z", "--accelerator-type=v5litepod-16", "--spot", "--poll=0.1"]


def billed(stage):
    return [path.parent.name for path in stage.folder.glob("cloud/*/states")]


def test_a_run_from_the_queue_to_the_deletion(stage):
    stage.write("states", "WAITING_FOR_RESOURCES PROVISIONING ACTIVE")
    for fault in "fail-list", "fail-delete":
        stage.write(fault)
    status, output = stage.launch("tpu.sh", *OPTIONS, "--env=HF_TOKEN")
    assert status == 0, output
    assert stage.calls("create", "--spot", "--runtime-version=v2-alpha-tpuv5-lite")
    assert stage.calls("--project=p", "--zone=z") == stage.calls()
    hosts = stage.hosts()
    assert [host["argv"] for host in hosts] == [[*MAIN, "--distributed", *RUN]] * 2
    assert [host["env"]["HF_TOKEN"] for host in hosts] == [SECRET] * 2
    assert {"comap_jax", "configs", "setup.py", "README.md"} <= set(hosts[0]["files"])
    assert "s3cret" not in output + str(stage.calls())
    assert output.count("1: hello from host 1") == 1
    assert not billed(stage)
    assert not list(stage.folder.glob("tmp/*"))


def test_a_slice_that_vanishes_under_the_run_is_replaced(stage):
    stage.write("states", "ACTIVE")
    stage.plan(["run", "run"], [0, 0])
    process = stage.start("tpu.sh", *OPTIONS)
    stage.await_hosts(2)
    (first,) = billed(stage)
    stage.write(f"cloud/{first}/states", "SUSPENDING:SERVICE\n")
    assert finish(process)[0] == 0
    assert [host["argv"] for host in stage.hosts()] == [[*MAIN, "--distributed", *RUN]] * 4
    assert not billed(stage)


@pytest.mark.parametrize(
    ("states", "plan", "status", "slices", "said"),
    [
        ("ACTIVE", [[134, 2]], 2, 1, "hello"),
        ("ACTIVE", [[0, 1]], 1, 2, "Retry 1 of 1"),
        ("ACTIVE", [[143, 143], [0, 0]], 0, 2, "Restart 1 of 2"),
        ("SUSPENDED:SERVICE", [], 143, 3, "Giving up"),
        ("SUSPENDING:USER", [], 130, 1, "deleted from outside"),
        ("FAILED", [], 1, 2, "no capacity"),
    ],
)
def test_what_is_restarted_and_how_often(stage, states, plan, status, slices, said):
    stage.write("states", states)
    stage.plan(*plan)
    found, output = stage.launch("tpu.sh", *OPTIONS, "--max-restarts=2")
    assert (found, len(stage.calls("create"))) == (status, slices), output
    assert said in output
    assert not billed(stage)


def test_a_repeated_start_leaves_the_running_jobs_files_alone(stage, tmp_path):
    stage.plan([0, 0])
    assert stage.launch("tpu.sh", *OPTIONS)[0] == 0
    start = next(word for call in stage.calls("ssh") for word in call if "tar -x" in word)
    (job,) = tmp_path.rglob("1/comap/job.sh")
    job.write_text("in use")
    subprocess.run(["bash", "-c", start.removeprefix("--command=")], cwd=job.parents[1], check=True)
    assert job.read_text() == "in use"


def test_a_host_that_hangs_after_another_failed_is_not_waited_for(stage):
    stage.plan(["run", 1])
    assert stage.launch("tpu.sh", *OPTIONS, "--grace=0", "--max-retries=0")[0] == 1
    assert not billed(stage)


def test_a_failed_install_is_shown_and_is_no_mistake_of_the_user(stage):
    stage.write("no-network")
    status, output = stage.launch("tpu.sh", *OPTIONS, "--max-retries=0")
    assert status == 1
    assert "0: no network" in output
    assert not billed(stage)


def test_a_refused_request_is_not_repeated(stage):
    status, output = stage.launch("tpu.sh", *OPTIONS, "--sopt")
    assert (status, len(stage.calls("create"))) == (1, 1)
    assert "unrecognized arguments: --sopt" in output
    assert "BILLED" not in output


def test_ctrl_c_saves_then_deletes_even_with_its_output_closed(stage):
    stage.plan(["run", "run"])
    process = stage.start("tpu.sh", *OPTIONS)
    stage.await_hosts(2)
    until(lambda: stage.calls("--command=bash comap/launch/tpu_host.sh status"))
    process.stdout.close()  # Ctrl-C ends a `| tee` too.
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == 130
    assert [(host["signals"], host["saved"]) for host in stage.hosts()] == [([15], True)] * 2
    assert len(stage.calls("create")) == 1
    assert not billed(stage)


def test_a_second_ctrl_c_deletes_without_waiting(stage):
    stage.plan(["slow", "slow"])
    process = stage.start("tpu.sh", *OPTIONS)
    stage.await_hosts(2)
    process.send_signal(signal.SIGINT)
    stage.await_hosts(2, signalled=True)
    process.send_signal(signal.SIGINT)
    assert finish(process)[0] == 130
    assert [host["running"] for host in stage.hosts()] == [True, True]
    assert not billed(stage)


def test_a_closed_terminal_withdraws_a_waiting_request(stage):
    stage.write("states", "WAITING_FOR_RESOURCES")
    process = stage.start("tpu.sh", *OPTIONS, "--poll=600")
    until(lambda: stage.calls("list"))
    process.send_signal(signal.SIGHUP)
    assert finish(process)[0] == 143
    assert not billed(stage)


def test_a_slice_that_cannot_be_deleted_is_named(stage):
    stage.write("states", "FAILED")
    for index in range(40):
        stage.write(f"fail-delete-{index}")
    status, output = stage.launch("tpu.sh", *OPTIONS, "--poll=0")
    (name,) = billed(stage)
    assert status == 1
    assert f"BILLED. Run:\n  gcloud compute tpus queued-resources delete {name} --force" in output
