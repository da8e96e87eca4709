"""Puts the tables into the manual, each between `<!-- study: NAME -->` and `<!-- end -->`."""

import contextlib
import io
import re
import tempfile
from pathlib import Path

from benchmarks.study import tables
from benchmarks.study.records import Row
from comap_jax.configs.sweeps import (
    alfworld_search_study,
    alfworld_study,
    plancraft_study,
    sokoban_8x8_study,
    sokoban_imagined_study,
    sokoban_proposer_study,
    sokoban_study,
)
from comap_jax.modes import compare

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "results"
PAGES = ROOT / "README.md", ROOT / "docs" / "results.md"
PLOT = ROOT / "docs" / "study.png"
_PLOTTED = (
    *("comap_search", "no_world_model", "no_world_model_long"),
    *("self_imitation", "self_imitation_long", "gigpo"),
)
_STUDIES = {
    "sokoban": (sokoban_study, ["test"], "comap_search"),
    "sokoban_8x8": (sokoban_8x8_study, ["test"], "comap_search"),
    "sokoban_imagined": (sokoban_imagined_study, ["test"], "imagined"),
    "sokoban_proposer": (sokoban_proposer_study, ["test_hard"], "task_proposer"),
    "alfworld": (alfworld_study, ["valid_seen", "valid_unseen"], "comap"),
    "alfworld_search": (alfworld_search_study, ["valid_seen", "valid_unseen"], "comap_search"),
    "plancraft": (plancraft_study, ["test"], "comap_search"),
}
"""Each has its sweep, its reported splits, and the row that the others are held against."""


def read_rows(study: str) -> dict[str, Row]:
    names = _STUDIES[study][0].get_sweep()["methods"]
    rows = {name: Row(RESULTS / f"{study}_study" / name) for name in names}
    return {name: row for name, row in rows.items() if row.records}


def figure() -> bytes:
    """Returns the README's: the `curves.png` of `--mode=compare` on some of the Sokoban rows."""
    rows = [str(RESULTS / "sokoban_study" / name) for name in _PLOTTED]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        compare.run(rows, folder, reference=_PLOTTED[0])
        return Path(folder, "curves.png").read_bytes()


def filled(page: str) -> str:
    def table(found: re.Match[str]) -> str:
        _, splits, reference = _STUDIES[found[2]]
        made = tables.success(read_rows(found[2]), splits, reference)
        return f"{found[1]}\n\n{made}\n\n{found[3]}"

    return re.sub(r"(<!-- study: (\w+) -->).*?(<!-- end -->)", table, page, flags=re.DOTALL)
