"""A comparison on the terminal, and as Markdown, LaTeX and CSV. In each, names stay text."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator

import rich.box
import rich.console
import rich.table
from rich.cells import cell_len
from rich.text import Text

from comap_jax.evaluation.comparison.grid import Cell, Column, Comparison
from comap_jax.evaluation.comparison.intervals import Estimate
from comap_jax.evaluation.comparison.rows import Row
from comap_jax.evaluation.comparison.tables import INTERVALS, Table, tables
from comap_jax.evaluation.summary import printable
from comap_jax.types import Record

CSV_VERSION = 2
CSV_START = b"format_version,row,"
_LATEX = {
    **{c: f"\\{c}" for c in "#$%&_{}"},
    **{c: f"{{{c}}}" for c in "[]*"},  # After a line break they would be its arguments.
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    # LaTeX's default font encoding lacks these, which is an error.
    **{c: rf"\textbackslash{{}}x{ord(c):x}" for c in "«»ÐðÞþ"},
}


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def show(comparison: Comparison) -> None:
    console = rich.console.Console()
    for table in tables(comparison):
        console.print(Text(f"\n{one_line(table.title)}", "bold"))
        for part in _parts(table, console.width):
            console.print(_drawn(table, part))
    for note in INTERVALS, *comparison.notes:
        console.print(Text(f"\n{one_line(note)}"), soft_wrap=note is not INTERVALS)


def markdown(comparison: Comparison) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(_in_markdown, cells))} |"

    lines = ["# Comparison"]
    for table in tables(comparison):
        lines += "", f"**{_in_markdown(table.title)}**", ""
        lines += line(["Method", *map(" ".join, table.headings)]), "|---|"
        lines[-1] += "---:|" * len(table.headings)
        lines += (line([label, *cells]) for label, cells in table.rows.items())
    for note in INTERVALS, *comparison.notes:
        lines += "", f"Note: {_in_markdown(note)}"
    return "\n".join(lines) + "\n"


def latex(comparison: Comparison) -> str:
    """Floats for a document that loads booktabs and adjustbox."""
    lines = [r"% Needs \usepackage{booktabs,adjustbox}."]
    for table in tables(comparison):
        groups = [(top, len(list(g))) for top, g in itertools.groupby(t for t, _ in table.headings)]
        tops = [
            rf"\multicolumn{{{size}}}{{{'c' if size > 1 else 'r'}}}{{{_in_latex(top)}}}"
            for top, size in groups
        ]
        lines += [
            r"\begin{table}[!htbp]",
            r"\centering",
            rf"\caption{{{_in_latex(table.title)}.}}",
            r"\begin{adjustbox}{max width=\linewidth}",
            rf"\begin{{tabular}}{{l{'r' * len(table.headings)}}}",
            r"\toprule",
            " & ".join(["", *tops]) + r" \\",
            _latex_line(["Method", *(bottom for _, bottom in table.headings)]),
            r"\midrule",
            *(_latex_line([label, *cells]) for label, cells in table.rows.items()),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{adjustbox}",
            r"\end{table}",
            "",
        ]
    return "\n".join([*lines, *(f"{_in_latex(note)}\n" for note in (INTERVALS, *comparison.notes))])


def spreadsheet(comparison: Comparison) -> str:
    """One line for each cell, unrounded."""
    records = [
        _record(row, column, cell)
        for column in comparison.columns
        for row, cell in column.cells.items()
    ]
    writer = csv.DictWriter(text := io.StringIO(), records[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _in_csv(value) for key, value in r.items()} for r in records)
    return text.getvalue()


def _record(row: Row, column: Column, cell: Cell) -> Record:
    return {
        "format_version": CSV_VERSION,
        "row": row.label,
        "method": row.method,
        "model": row.model,
        "env": column.env,
        "split": column.split,
        "tasks": column.tasks,
        "max_steps": column.max_steps or None,
        "success_means": column.success_means,
        "seeds": " ".join(str(run.seed) for run in cell.runs),
        "interval_over": "tasks and seeds" if len(cell.runs) > 1 else "tasks",
        **_with_ends("success", cell.success),
        "do_nothing_success": column.do_nothing,
        "mean_reward": cell.reward,
        **cell.own,
        "trials": cell.trials,
        **_with_ends("best_of_n_success", cell.best_of_n),
        "reference": cell.reference and cell.reference.label,
        **_with_ends("difference", cell.difference),
        **{f"training_{key}": cost for key, cost in cell.training.items()},
        "privileges": "; ".join(cell.runs[0].privileges or ()),
        "training_costs_complete": cell.has_all_costs,
        **{f"acting_{key}": cost for key, cost in cell.acting.items()},
    }


def _with_ends(name: str, estimate: Estimate | None) -> Record:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate or (None,) * 3, strict=True))


def _parts(table: Table, width: int) -> Iterator[list[int]]:
    """Splits the columns into runs that fit the terminal beside the labels."""
    room = width - min(max(map(cell_len, table.rows)), width // 2)
    part: list[int] = []
    used = 0
    for i, heading in enumerate(table.headings):
        needed = 2 + max(map(cell_len, [*heading, *(cells[i] for cells in table.rows.values())]))
        if part and used + needed > room:
            yield part
            part, used = [], 0
        part.append(i)
        used += needed
    yield part


def _drawn(table: Table, part: list[int]) -> rich.table.Table:
    drawn = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1)
    )
    drawn.add_column("Method", overflow="fold")
    for i in part:
        heading = Text("\n".join(map(one_line, table.headings[i])))
        drawn.add_column(heading, justify="right", no_wrap=True)
    for label, cells in table.rows.items():
        drawn.add_row(Text(one_line(label)), *(Text(cells[i]) for i in part))
    return drawn


def _in_markdown(text: str) -> str:
    """An underscore inside a word means nothing, and is left as it is."""
    special = r"[][\\`*<>|&~$@]|:(?=\S)|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", one_line(text))


def _in_latex(text: str) -> str:
    """pdfLaTeX knows few characters past Latin-1, so those are spelt out."""
    spelt = one_line(text).encode("latin-1", "backslashreplace").decode("latin-1")
    return re.sub("-(?=-)", "-{}", spelt.translate(str.maketrans(_LATEX)))


def _latex_line(cells: Iterable[str]) -> str:
    return " & ".join(map(_in_latex, cells)) + r" \\"


def _in_csv(value: object) -> object:
    """A spreadsheet would run text that starts like a formula, also after a semicolon."""
    if not isinstance(value, str):
        return value
    return re.sub(r"(^|;)(?=[\s\"]*[-=+@])", r"\1'", one_line(value))
