import re
import signal
import stat

import yaml

from tests.launch.stage import MAIN, ROOT, RUN, SECRET, finish

OPTIONS = ["--cluster=c", "--workload=w", "--tpu-type=v6e-16", "--zone=z"]


def flags(call):
    return dict(word.partition("=")[::2] for word in call)


def substituted(stage, text):
    """What Kubernetes makes of a container's command or variable."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: stage.env.get(m[1], m[0]) if m[1] else "$", text)


def in_a_pod(stage, command):
    """Takes a command through xpk's YAML block and subshell, and Kubernetes' substitutions."""
    script = yaml.safe_load(f"|\n  trap 'kill $!' TERM\n  ({command}) & wait; wait $!\n")
    return stage.spawn("bash", "-c", substituted(stage, script))


def test_the_pushed_image_runs_with_the_same_arguments_and_gets_sigterm(stage):
    assert stage.launch("gke.sh", *OPTIONS, "--repository=registry/comap")[0] == 0
    build, push, create = stage.calls()
    image = flags(build)["--tag"]
    assert image.startswith("registry/comap:w-")
    assert {"--build-arg=ACCELERATOR=tpu", "--platform=linux/amd64", str(ROOT)} <= set(build)
    assert push == ["docker", "push", image]
    assert create[:3] == ["xpk", "workload", "create"]
    assert {*OPTIONS, f"--docker-image={image}", "--restart-on-exit-codes=1,3-126"} <= set(create)

    stage.plan(["run"])
    pod = in_a_pod(stage, flags(create)["--command"])
    stage.await_hosts(1)
    pod.send_signal(signal.SIGTERM)
    assert finish(pod)[0] == 143
    (host,) = stage.hosts()
    assert host["argv"] == [*MAIN, "--distributed", *RUN]
    assert host["saved"]


def test_variables_go_in_a_private_file_that_is_removed(stage):
    options = "--docker-image=i", "--env=HF_TOKEN", "--env=A=b=c"
    assert stage.launch("gke.sh", *OPTIONS, *options) == (0, "")
    file = stage.folder / "env-file"
    values = flags(file.read_text().splitlines())
    read = {name: substituted(stage, yaml.safe_load(f'"{text}"')) for name, text in values.items()}
    assert read == {"HF_TOKEN": SECRET, "A": "b=c"}
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert "s3cret" not in str(stage.calls())
    assert not list(stage.folder.glob("tmp/*"))


def test_nothing_is_submitted_if_the_build_fails(stage):
    stage.write("fail-docker")
    assert stage.launch("gke.sh", *OPTIONS, "--repository=r")[0] == 1
    assert [call[:2] for call in stage.calls()] == [["docker", "build"]]


def test_mounted_storage_may_hold_the_workdir(stage):
    run = ["--config=smoke", "--workdir=/data/a"]
    assert stage.launch("gke.sh", *OPTIONS, "--docker-image=i", "--storage=s", run=run)[0] == 0
    assert stage.calls("xpk", "--storage=s")
