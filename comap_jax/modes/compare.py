"""`--mode=compare`: prints the table of some runs, and writes it as files."""

from collections.abc import Sequence

from comap_jax import storage
from comap_jax.errors import UserError
from comap_jax.evaluation.comparison import grid, runs, writing
from comap_jax.storage import Location
from comap_jax.workdir import RunPlan, Workdir

_CSV = "comparison.csv"
_TEXTS = {
    _CSV: writing.spreadsheet,  # First: it marks the folder as a comparison's.
    "comparison.md": writing.markdown,
    "comparison.tex": writing.latex,
}
_PLOTS = [
    f"{name}.{kind}"
    for name in ("success", "differences", "costs", "curves")
    for kind in ("png", "pdf", "svg")
]


def run(folders: Sequence[str], output: str | None, reference: str | None) -> None:
    if not folders:
        raise UserError("--mode=compare needs folders of runs or sweeps, such as runs/a runs/b.")
    target = storage.locate(output) if output else None
    if target:
        check_output(target)
    comparison = grid.compare(
        runs.find(folders, lambda w: w.read_plan() or _derived_plan(w)), reference
    )
    writing.show(comparison)
    if target:
        from comap_jax.evaluation.comparison.plots import plots

        texts = {name: write(comparison).encode() for name, write in _TEXTS.items()}
        for name, data in (files := texts | plots(comparison)).items():
            storage.replace(target / name, data)
        for name in set(_PLOTS) - files.keys():  # They would be an earlier comparison's.
            (target / name).unlink(missing_ok=True)
        print(f"\nTables and plots: {target}")


def check_output(folder: Location) -> None:
    """An earlier comparison may be replaced, but no other file."""
    if folder.is_file():
        raise UserError(f"{folder} is a file. Give a folder for the tables and plots.")
    taken = [name for name in (*_TEXTS, *_PLOTS) if storage.exists(folder / name)]
    if taken and not (_CSV in taken and storage.read(folder / _CSV).startswith(writing.CSV_START)):
        raise UserError(f"A comparison would overwrite {folder / taken[0]}. Choose another folder.")


def _derived_plan(workdir: Workdir) -> RunPlan:
    from comap_jax.runner import stored  # It imports JAX and the methods.

    return stored.read_plan(workdir)
