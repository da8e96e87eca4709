"""The command line: flags to config to mode."""

import argparse
import contextlib
import importlib
import os
import re
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from comap_jax.configs import shipped, sweeps
from comap_jax.errors import Stopped, UserError
from comap_jax.runner import provenance
from comap_jax.types import Flag
from comap_jax.workdir import Workdir

if TYPE_CHECKING:
    from comap_jax.schema import Config

MODES = {
    "train": "train",
    "eval": "evaluate",
    "play": "play",
    "serve": "serve",
    "score": "score",
    "report": "report",
    "export": "export",
    "check": "check",
    "plan": "plan",
    "data": "data",
    "sweep": "sweep",
    "compare": "compare",
}
"""The module in `comap_jax.modes` of each `--mode`."""
_PURPOSES = """modes:
  train    train a config into a workdir, or resume the run there (the default)
  eval     evaluate a run's last finished stage
  play     watch a run's agent on one task, or type the actions yourself
  serve    put a run's agent behind an OpenAI-compatible chat endpoint
  score    score the world model of a run or an export on a file of episodes
  report   print a run's summary, and write its report.html
  export   write a run's weights as Hugging Face folders
  check    try a config for a few minutes, and project its memory and hours
  plan     compile a config for TPUs or GPUs, without the hardware
  data     build a dataset from the expert, or import trajectories
  sweep    run several methods, environments and seeds, and compare them
  compare  tabulate the runs and sweeps whose folders are given as arguments

Set any config key with --config.KEY=VALUE, such as --config.seed=1.
In a sweep, --config.KEY@NAME=VALUE sets it for one environment or method."""
_FLAGS = {
    "eval": ("workdir", "stage"),
    "play": ("workdir", "task", "manual", "stage"),
    "serve": ("workdir", "listen", "stage"),
    "score": ("workdir", "source", "depth", "stage", "output"),
    "export": ("workdir", "output", "stage"),
    "check": (),
    "plan": ("topology",),
    "data": ("output", "source", "skip_bad"),
    "sweep": ("workdir", "only"),
    "compare": ("output", "reference"),
}
"""What a mode's `run` takes after its subject, if not the workdir alone."""
_REQUIRED = {
    "score": ("workdir", "source"),
    "export": ("workdir", "output"),
    "check": (),
    "plan": ("topology",),
    "data": ("output",),
    "compare": (),
}
"""Which of those it cannot do without, if not the workdir alone."""
_OVERRIDE = "--config."


@provenance.command()
def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 2 for a user's mistake, and 128 plus the signal that stopped it."""
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # That PyTorch is missing.
    try:
        args, rest = parser().parse_known_args(argv)
        values, several_hosts = _mode_flags(args), uses_several_hosts(args)
        subject = subject_of(args, rest)
        mode = importlib.import_module(f"comap_jax.modes.{MODES[args.mode]}")
        if several_hosts:
            from comap_jax.runner import process

            process.join(subject[0], args.coordinator, args.hosts, args.host)
        with _leaving_on_error() if several_hosts else contextlib.nullcontext():
            mode.run(*subject, *values)
    except (UserError, OSError, KeyboardInterrupt) as error:
        return explain(error)
    return 0


def explain(error: BaseException) -> int:
    """Prints why the command ends, and returns its status."""
    if isinstance(error, KeyboardInterrupt):
        print("Interrupted. The same command takes up whatever was saved.", file=sys.stderr)
        return 128 + (error.signal if isinstance(error, Stopped) else signal.SIGINT)
    if isinstance(error, UserError | OSError):
        print(f"error: {error}", file=sys.stderr)
    else:
        traceback.print_exception(error)
    return 2 if isinstance(error, UserError) else 1


@contextlib.contextmanager
def _leaving_on_error() -> Iterator[None]:
    """An orderly exit would wait for the other hosts, while they wait for this one."""
    try:
        yield
    except Stopped:
        raise
    except BaseException as error:
        status = explain(error)
        sys.stdout.flush()
        os._exit(status)


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m comap_jax.main",
        description="Train and evaluate language agents that learn with a textual world model.",
        epilog=_PURPOSES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--mode", choices=MODES, default="train", metavar="MODE", help="see below")
    configs = f"{', '.join(shipped())}; for sweep: {', '.join(sweeps.shipped())}"
    parser.add_argument("--config", help=f"a Python file, or one of: {configs}")
    parser.add_argument("--workdir", type=Workdir, help="the run's folder, or a gs:// path")
    parser.add_argument("--stage", help="a finished stage; else the last for eval, and the best")
    parser.add_argument("--task", help="for play: a task id; else the first one that is evaluated")
    parser.add_argument("--manual", action="store_true", help="for play: type the actions")
    parser.add_argument("--listen", metavar="ADDRESS:PORT", help="for serve; else 127.0.0.1:8000")
    parser.add_argument("--output", help="for export, data, score and compare: the folder to write")
    parser.add_argument(
        "--source", help="episodes to score, or for data to import; else the expert's"
    )
    parser.add_argument("--depth", type=int, help="for score: most imagined steps ahead; else 3")
    parser.add_argument("--skip_bad", action="store_true", help="for data: list bad records, go on")
    parser.add_argument("--topology", help="for plan: TPUs or GPUs, such as v5e:4x4 or H100:8")
    parser.add_argument("--only", metavar="NAME,...", help="for sweep: environments and methods")
    parser.add_argument("--reference", help="for compare: the row that others are measured from")
    add = parser.add_argument_group(
        "several hosts", "Every host runs the same command."
    ).add_argument
    add("--distributed", action="store_true", help="find the others: on TPUs, GKE or Slurm")
    add("--coordinator", metavar="ADDRESS:PORT", help="or else: host 0's address, and a free port")
    add("--hosts", type=int, metavar="N", help="how many there are")
    add("--host", type=int, metavar="I", help="this one's number, from 0")
    return parser


def _mode_flags(args: argparse.Namespace) -> list[Any]:
    taken = _FLAGS.get(args.mode, ("workdir",))
    for name in _REQUIRED.get(args.mode, ("workdir",)):
        if not getattr(args, name):
            raise UserError(f"--mode={args.mode} needs --{name}.")
    for name in sorted({name for names in _FLAGS.values() for name in names} - {"workdir", *taken}):
        if getattr(args, name):
            raise UserError(f"--mode={args.mode} takes no --{name}.")
    return [getattr(args, name) for name in taken]


def uses_several_hosts(args: argparse.Namespace) -> bool:
    given = [value is not None for value in (args.coordinator, args.hosts, args.host)]
    if any(given) and not (
        all(given) and 0 <= args.host < args.hosts and re.fullmatch(r".+:\d+", args.coordinator)
    ):
        raise UserError("Give --coordinator=ADDRESS:PORT, --hosts=N and --host=I, from 0 to N-1.")
    if (args.distributed or any(given)) and args.mode not in ("train", "eval", "check"):
        raise UserError(f"--mode={args.mode} runs on one host.")
    return args.distributed or any(given)


def subject_of(args: argparse.Namespace, rest: list[str]) -> tuple[Any, ...]:
    """What a mode works on: a config, a sweep with its overrides, or the folders to compare."""
    if args.mode == "compare":
        if flags := ["--config"] if args.config else [x for x in rest if x.startswith("--")]:
            raise UserError(f"--mode=compare takes no {flags[0]}: runs have their own configs.")
        return ([str(args.workdir.path), *rest] if args.workdir else rest,)
    if args.mode == "report":
        _overrides(rest)
        return ()
    if args.mode == "score":  # Its workdir may be an export.
        if args.config:
            raise UserError("--mode=score takes no --config: a world model has its own.")
        return (_overrides(rest),)
    if args.mode == "sweep":
        if not args.config:
            raise UserError(
                f"Give --config: a sweep file, or one of {', '.join(sweeps.shipped())}."
            )
        return args.config, _overrides(rest)
    return (_config(args.mode, args.config, _overrides(rest), args.workdir),)


def _overrides(arguments: list[str]) -> dict[str, Any]:
    """Reads `--config.key=value` and `--config.key value`."""
    values, remaining = {}, iter(arguments)
    for argument in remaining:
        name, equals, text = argument.removeprefix(_OVERRIDE).partition("=")
        if not argument.startswith(_OVERRIDE):
            raise UserError(f"Unknown argument {argument!r}. Keys are set with --config.KEY=VALUE.")
        if not equals and (text := next(remaining, "--")).startswith("--"):
            raise UserError(f"{argument} needs a value: write {argument}=VALUE.")
        values[name] = Flag(text)
    return values


def _config(
    mode: str, source: str | None, overrides: dict[str, Any], workdir: Workdir | None
) -> "Config":
    """A config file, or else the workdir's config, with the overrides on top."""
    from comap_jax.config import merge, resolve  # They import JAX, which --help does not need.
    from comap_jax.runner import config_files, stored

    anew = mode in ("train", "check", "plan", "data")
    if not source and anew and not (workdir and workdir.holds_run):
        raise UserError(f"Give --config: a Python file, or one of {', '.join(shipped())}.")
    values = merge(config_files.read_config(source) if source else {}, overrides)
    if not workdir or (source and anew):
        return resolve(values)
    # An export can do without an environment that the user has not named.
    return stored.stored_config(workdir, values, only="method" if mode == "export" else "")


if __name__ == "__main__":
    sys.exit(main())
