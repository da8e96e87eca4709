"""`--mode=export`: writes a run's best or named stage as Hugging Face folders."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock
import safetensors

from comap_jax.errors import UserError, explained, printable
from comap_jax.modes.export.exporter import Exporter
from comap_jax.runner import inputs
from comap_jax.schema import Config
from comap_jax.workdir import Workdir

_PARTIAL = ".comap_jax.partial"


def run(config: Config, workdir: Workdir, output: str, stage: str | None) -> None:
    if "://" in output:
        raise UserError(f"--output must be a local folder, not {output}. Copy it there afterwards.")
    folder = Path(output).expanduser()
    _check_empty(folder)
    stage = workdir.chosen_stage(stage)
    document = workdir.read_document(stage)
    if config.model.url and not document:
        raise UserError("This run's model is on a server, so it has no weights to export.")
    inputs.check_unchanged(workdir, inputs.model_fingerprint(config))
    exporter = None if config.model.url else Exporter(config, workdir, stage)
    with explained(f"Cannot export to {folder}"), _staging(folder) as partial:
        if exporter:
            _write_roles(exporter, partial)
        if document:
            (partial / "memory.md").write_text(printable(document), "utf-8")
    names = [*(exporter.roles if exporter else ()), *["memory.md"] * bool(document)]
    print(f"Exported {stage} to {' and '.join(str(folder / name) for name in names)}.")


def _write_roles(exporter: Exporter, folder: Path) -> None:
    if (free := shutil.disk_usage(folder).free) < exporter.size:
        raise OSError(
            f"It needs {exporter.size / 1e9:.3g} GB, and there are {free / 1e9:.3g} GB free."
        )
    for role in exporter.roles:
        exporter.write(role, folder / role)


def _check_empty(folder: Path) -> None:
    with explained(f"Cannot export to {folder}"):
        taken = folder.exists() and any(path.name != _PARTIAL for path in folder.iterdir())
    if taken:
        raise UserError(f"{folder} is not empty. Choose another --output.")


@contextlib.contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """Yields a hidden folder, whose contents move into `folder` once all are written.

    What a killed export left there is removed. The lock tells that from one that still runs.
    """
    hidden = folder / _PARTIAL
    partial = hidden / "models"
    try:
        hidden.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(hidden / "lock", blocking=False):
            try:
                _check_empty(folder)  # Again: another export may have come and gone meanwhile.
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                yield partial
                for path in sorted(partial.iterdir()):
                    path.rename(folder / path.name)
            finally:
                shutil.rmtree(hidden, ignore_errors=True)
    except filelock.Timeout as error:
        raise UserError(f"Another process is exporting to {folder}.") from error
    except safetensors.SafetensorError as error:  # A full disk, for one.
        raise OSError(str(error)) from error
