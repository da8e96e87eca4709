"""What all launchers have in common: dry runs, help and refusals."""

import re
import shlex

import pytest

from tests.launch.stage import MAIN, ROOT, RUN, finish

NEEDED = {
    "local.sh": [],
    "slurm.sh": ["--gpus-per-node=8"],
    "gke.sh": ["--cluster=c", "--workload=w", "--tpu-type=v6e-8", "--repository=r"],
    "tpu.sh": ["--project=p", "--zone=z", "--accelerator-type=v6e-8"],
}


@pytest.mark.parametrize(
    ("script", "options", "commands"),
    [
        ("local.sh", [], ["--host=0", "--host=1"]),
        ("slurm.sh", [], ["sbatch", "srun"]),
        ("gke.sh", ["--env=HF_TOKEN"], ["docker build", "docker push", "xpk workload create"]),
        ("tpu.sh", ["--env=HF_TOKEN", "--env=A=s3cret"], ["create", "scp", "ssh", "delete"]),
    ],
)
def test_a_dry_run_prints_its_commands_and_no_secret(stage, script, options, commands):
    status, output = stage.launch(script, *NEEDED[script], *options, "--dry-run")
    assert status == 0
    assert re.search(".*".join(commands), output, re.DOTALL)
    assert "s3cret" not in output
    assert not stage.calls()
    assert not stage.hosts()
    assert not list(stage.folder.glob("tmp/*"))
    if script != "gke.sh":
        assert shlex.split(output)[-len(RUN) :] == RUN


def test_a_dry_run_can_be_pasted_into_a_shell(stage):
    _, output = stage.launch("slurm.sh", "--gpus-per-node=1", "--dry-run")
    assert finish(stage.spawn("bash", "-c", output))[0] == 0
    assert stage.hosts()[0]["argv"] == [*MAIN, "--distributed", *RUN]


def test_docker_builds_for_the_accelerator(stage):
    _, output = stage.launch("docker.sh", "--accelerator=cuda", "--dry-run", run=[])
    assert not stage.calls()
    assert stage.launch("docker.sh", "--accelerator=cuda", run=[]) == (0, "")
    assert stage.calls("--build-arg=ACCELERATOR=cuda", "--tag=comap_jax:cuda") == [
        shlex.split(output)
    ]


@pytest.mark.parametrize("script", [*NEEDED, "docker.sh"])
def test_help_lists_every_option(stage, script):
    status, output = stage.launch(script, "--help")
    known = re.search(r'parse_options "([^"]*)"', (ROOT / "launch" / script).read_text())[1]
    assert status == 0
    assert set(re.findall(r"[a-z-]+", known)) <= set(re.findall(r"--([a-z-]+)=", output))


@pytest.mark.parametrize(
    ("script", "options", "run", "said"),
    [
        ("local.sh", ["--hosts=two"], RUN, "--hosts must be a whole number"),
        ("local.sh", ["--hosts=0"], RUN, "at least 1"),
        ("local.sh", ["--hosts", "2"], RUN, "write --hosts=VALUE"),
        ("local.sh", ["--dryrun"], RUN, "Unknown option --dryrun"),
        ("local.sh", ["--python=absent"], RUN, "absent is not on the PATH"),
        ("local.sh", ["--config=smoke"], [], "Put --config after --"),
        ("slurm.sh", [], ["--config=smoke"], "--workdir=DIR"),
        ("slurm.sh", ["--ntasks-per-node=8"], RUN, "one task"),
        ("slurm.sh", ["--gpus-per-node=h100"], RUN, "N or TYPE:N"),
        ("gke.sh", ["--docker-image=i"], RUN, "either --repository"),
        ("gke.sh", [], ["--workdir=runs/a"], "must be a gs:// path"),
        ("tpu.sh", [], ["--workdir", "runs/a"], "must be a gs:// path"),
        ("tpu.sh", [], [*RUN, "--config=/home/mine.py"], "will not find --config"),
        ("tpu.sh", ["--accelerator-type=v5e-16"], RUN, "v5litepod-16"),
        ("tpu.sh", ["--accelerator-type=v3-8"], RUN, "Give --runtime-version"),
        ("tpu.sh", ["--env=hf_s3cret"], RUN, "not exported"),
        ("tpu.sh", ["--python=absent"], RUN, "absent lacks comap_jax"),
        ("docker.sh", ["--accelerator=gpu"], [], "cpu, cuda or tpu"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(stage, script, options, run, said):
    status, output = stage.launch(script, *NEEDED.get(script, []), *options, run=run)
    assert status == 2
    assert said in output
    assert "s3cret" not in output
    assert not stage.calls()
    assert not stage.hosts()


def test_a_missing_tool_is_named(stage):
    (stage.folder / "bin" / "gcloud").unlink()
    assert stage.launch("tpu.sh", *NEEDED["tpu.sh"]) == (2, "error: gcloud is not on the PATH.\n")
