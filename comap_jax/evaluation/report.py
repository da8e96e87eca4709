"""Writes a run's report: one HTML page that needs no other file and no network."""

from collections.abc import Iterator
from pathlib import Path

import jinja2
import matplotlib

from comap_jax import storage
from comap_jax.evaluation import charts, procedures, summary
from comap_jax.evaluation.browser import Browser
from comap_jax.evaluation.charts import HELD_OUT, NOT_LOSSES, POINTS_PER_STAGE, STYLE, Chart, Series
from comap_jax.evaluation.overview import Overview, times
from comap_jax.types import Record

__all__ = ["HELD_OUT", "NOT_LOSSES", "POINTS_PER_STAGE", "STYLE", "Chart", "Series", "write_report"]

COSTS = {
    "prompt_tokens": "Prompt tokens",
    "generated_tokens": "Generated tokens",
    "trained_tokens": "Trained tokens",
    "env_steps": "Environment steps",
    "expert_queries": "Expert queries",
    "env_faults": "Environment faults",
    "imagined_env_steps": "Steps in imagined games",
}


def write_report(
    path: storage.Location,
    results: Record,
    metrics: list[Record],
    example: Record | None,
    browser: Browser | None = None,
    document: str | None = None,
    overview: Overview | None = None,
) -> None:
    """Renders the contents of results.json and metrics.jsonl, an example, and all episodes."""
    overview = overview or Overview()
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
        overview=overview,
        times=times(overview.seconds, metrics),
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


def _cost_table(results: Record) -> list[list[str]]:
    return [["Purpose", *COSTS.values()]] + [
        [purpose, *(f"{counts.get(key, 0):,}" for key in COSTS)]
        for purpose, counts in results["costs"].items()
    ]
