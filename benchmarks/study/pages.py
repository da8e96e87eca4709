"""Puts the tables into the manual, each between `<!-- study: NAME -->` and `<!-- end -->`."""

import re
from pathlib import Path

from benchmarks.study import tables
from benchmarks.study.records import Row
from comap_jax.configs.sweeps.alfworld_study import get_sweep

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "results" / "alfworld_study"
PAGES = ROOT / "README.md", ROOT / "docs" / "results.md"
PLOT = ROOT / "docs" / "study.png"


def read_rows(folder: Path = RESULTS) -> dict[str, Row]:
    sweep = get_sweep()
    return {name: Row(folder / name, sweep["seeds"]) for name in sweep["methods"]}


def filled(page: str, rows: tables.Rows) -> str:
    made = {
        "main": tables.main(rows),
        "lookahead": tables.lookahead(rows["comap"]),
        "stages": tables.stages(rows["comap"]),
        "claims": tables.verdicts(rows),
    }
    block = re.compile(r"(<!-- study: (\w+) -->).*?(<!-- end -->)", re.DOTALL)
    return block.sub(lambda found: f"{found[1]}\n\n{made[found[2]]}\n\n{found[3]}", page)
