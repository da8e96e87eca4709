"""Writes a run's report: one HTML page that needs no other file and no network."""

from collections.abc import Iterator
from pathlib import Path

import jinja2
import matplotlib

from comap_jax import storage
from comap_jax.evaluation import charts, procedures, summary
from comap_jax.evaluation.browser import Browser
from comap_jax.evaluation.charts import HELD_OUT, NOT_LOSSES, POINTS_PER_STAGE, STYLE, Chart, Series
from comap_jax.evaluation.summary import grouped
from comap_jax.types import Record

__all__ = ["HELD_OUT", "NOT_LOSSES", "POINTS_PER_STAGE", "STYLE", "Chart", "Series", "write_report"]

COSTS = {
    "prompt_tokens": "Prompt tokens",
    "generated_tokens": "Generated tokens",
    "trained_tokens": "Trained tokens",
    "env_steps": "Environment steps",
    "expert_queries": "Expert queries",
    "env_faults": "Environment faults",
}


def write_report(
    path: storage.Location,
    results: Record,
    metrics: list[Record],
    example: Record | None,
    browser: Browser | None = None,
    document: str | None = None,
) -> None:
    """Renders the contents of results.json and metrics.jsonl, an example, and all episodes."""
    with matplotlib.rc_context(STYLE):
        curves = list(charts.draw(results, metrics))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html.jinja").render(
        summary=summary,
        procedures=procedures,
        results=results,
        tables=list(summary.tables(results)),
        charts=curves,
        controls=list(_control_tables(results)),
        times=_time_table(metrics),
        costs=_cost_table(results),
        example=example,
        browser=browser,
        document=document,
    )
    storage.replace(path, summary.printable(page).encode())


def _control_tables(results: Record) -> Iterator[tuple[str, list[list[str]]]]:
    """With `eval.controls`: each way of acting, its success and its tokens."""
    for record in (record for record in results["evaluations"] if "controls" in record):
        rows = [
            [name, f"{way['success_rate']:.1%}", f"{way['tokens']:,}"]
            for name, way in record["controls"].items()
        ]
        yield f"{record['split']}: the same weights, acting otherwise", rows


def _time_table(metrics: list[Record]) -> list[list[str]]:
    """A header, then each stage's time in each phase, with totals in both directions."""
    closing = [row for row in metrics if "seconds" in row]
    phases = list(grouped(closing, "phase"))
    table = [["Stage", *phases, "Total"]]
    for stage, rows in [*grouped(closing, "stage").items(), ("Total", closing)]:
        by_phase = grouped(rows, "phase")
        table.append([stage, *(_time(by_phase.get(phase, [])) for phase in phases), _time(rows)])
    return table


def _time(rows: list[Record]) -> str:
    if not rows:
        return summary.ABSENT
    seconds = sum(row["seconds"] for row in rows)
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _cost_table(results: Record) -> list[list[str]]:
    return [["Purpose", *COSTS.values()]] + [
        [purpose, *(f"{counts.get(key, 0):,}" for key in COSTS)]
        for purpose, counts in results["costs"].items()
    ]
