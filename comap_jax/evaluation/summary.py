"""A run's summary: its tables and its example episode, as plain text and on the terminal."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import Any

import rich.box
import rich.console
import rich.table
from rich.text import Text

from comap_jax.errors import printable, shortened
from comap_jax.types import Record

ABSENT = "-"
NO_EXAMPLE = "Reflection changed no action in the evaluated episodes."
OWN_FIGURE = "See the environment's page in the manual."
_LONGEST_LIST = 600
_OWN = "The environment's own"
DO_NOTHING = "do_nothing_success_rate"
STREAM = (
    "Each task has one attempt, with what was learned from the rewards of the split's earlier "
    "tasks. Success is the mean over that stream, which starts from an empty memory."
)
IMAGINED = (
    "Training played inside the world model of {path}, at {stage}. Its episodes and their scores "
    "are imagined. Every evaluation is on the real game."
)
LABEL_SOURCES = {
    "gate": "the action gate's own decisions, as in the paper",
    "hindsight": "the real outcomes of both actions, with no reward and no expert",
    "success": "the gate's decisions in won episodes, as in the authors' release",
    "expert": "the expert's action in each visited state",
}


@dataclasses.dataclass(frozen=True)
class Column:
    """One key of an evaluation record, and how to show it."""

    key: str
    title: str
    template: str
    meaning: str

    def cell(self, record: Record) -> str:
        value = record.get(self.key)
        return self.template.format(value) if is_present(value) else ABSENT


COLUMNS = {
    "Tasks": (
        Column("episodes", "Episodes", "{:,}", "Episodes evaluated."),
        Column("real_steps", "Real steps", "{:,}", "Steps of training so far, forks included."),
        Column("success_rate", "Success", "{:.1%}", "Share of all tasks won, at the first try."),
        Column("success_ci95", "95% CI", "{0[0]:.1%}-{0[1]:.1%}", "Interval of the success rate."),
        Column(DO_NOTHING, "Do nothing", "{:.1%}", "Share of tasks that ending at once wins."),
        Column("trials", "Trials", "{}", "Most trials of a task."),
        Column("best_of_n_success_rate", "Best of trials", "{:.1%}", "Share won in any trial."),
        Column(
            "draft_only_success_rate",
            "Draft only",
            "{:.1%}",
            "Success of the same weights with no lookahead.",
        ),
        Column("mean_reward", "Reward", "{:.2f}", "Mean reward of an episode."),
        Column("mean_steps", "Steps", "{:.1f}", "Mean length of an episode."),
        Column("invalid_action_rate", "Invalid", "{:.1%}", "Share of actions that were invalid."),
    ),
    "World model and reflection": (
        Column("delta_f1", "Delta-F1", "{:.3f}", "F1 of the imagined new facts against the real."),
        Column("echo_delta_f1", "Echo F1", "{:.3f}", "Delta-F1 of a template of the action."),
        Column("change_nll", "Change NLL", "{:.3f}", "NLL of the tokens that an action changed."),
        Column("urr", "URR", "{:.1%}", "Share of winning drafts that reflection changed."),
        Column("hrr", "HRR", "{:.1%}", "Share of winning drafts that it turned into losses."),
        Column("brp", "BRP", "{:.1%}", "Share of its changes that turned a loss into a win."),
        Column("adoption_ratio", "Adoption", "{:.1%}", "Share of imagined states the gate kept."),
    ),
    "Earlier definitions": (
        Column("word_delta_f1", "Word F1", "{:.3f}", "F1 of the imagined new words, not facts."),
        Column("word_copy_delta_f1", "Copy F1", "{:.3f}", "That of repeating the observation."),
        Column("no_gain_share", "No gain", "{:.1%}", "Revisions that did not raise the return."),
        Column("loss_share", "Loss", "{:.1%}", "Revisions that lowered the discounted return."),
        Column("gain_share", "Gain", "{:.1%}", "Revisions that raised the discounted return."),
        Column("word_adoption_ratio", "Adoption", "{:.1%}", "Imagined states with enough word F1."),
    ),
    "Memory": (
        Column("procedures", "Procedures", "{:,}", "Nodes of the graph when the stream ended."),
        Column("transitions", "Transitions", "{:,}", "Its edges."),
        Column("failures_kept", "Failures", "{:,}", "Episodes in the failure memory."),
        Column("empty_inductions", "Empty inductions", "{:,}", "Replies that held no procedure."),
        Column("planned_share", "Planned", "{:.1%}", "Share of episodes that had a plan."),
        Column("plan_reliability", "Plan rating", "{:.2f}", "Mean reliability of a plan's edges."),
    ),
}


@dataclasses.dataclass(frozen=True)
class Table:
    """One group of columns on one split. A row is a stage's name, then its cells."""

    split: str
    group: str
    columns: list[Column]
    rows: list[list[str]]


@dataclasses.dataclass(frozen=True)
class Grid:
    """Any other table. A row's first cell names it."""

    caption: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""


@dataclasses.dataclass(frozen=True)
class Turn:
    """One step of the example episode, as labelled lines."""

    revised: bool
    lines: dict[str, str]


def is_present(value: Any) -> bool:
    """False for None and NaN, which both mean that a metric does not apply."""
    return value is not None and not (isinstance(value, float) and math.isnan(value))


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def grouped(records: Iterable[Record], key: str) -> dict[str, list[Record]]:
    """Groups records by their value of `key`, in order of first appearance."""
    groups: dict[str, list[Record]] = {}
    for record in records:
        groups.setdefault(record[key], []).append(record)
    return groups


def tables(results: Record) -> Iterator[Table]:
    """The evaluations by split and stage, without the columns that no stage fills."""
    for split, records in grouped(results["evaluations"], "split").items():
        records = [r | _own_figures(r) | {DO_NOTHING: do_nothing(r)} for r in records]
        own = {key: Column(key, key, "{}", OWN_FIGURE) for r in records for key in _own_figures(r)}
        for group, columns in {**COLUMNS, _OWN: tuple(own.values())}.items():
            if filled := [c for c in columns if any(is_present(r.get(c.key)) for r in records)]:
                rows = [[stage_title(r), *(c.cell(r) for c in filled)] for r in records]
                yield Table(split, group, filled, rows)


def _own_figures(record: Record) -> dict[str, str]:
    """What the environment measured or counted, and the episodes that its faults cost."""
    lost = {"lost_episodes": record["lost_episodes"]} if record.get("lost_episodes") else {}
    return {
        name: f"{value:.3f}" if isinstance(value, float) else str(value)
        for name, value in (record.get("env", {}) | lost).items()
        if is_present(value) and name != DO_NOTHING
    }


def do_nothing(record: Record) -> float | None:
    """The floor of a benchmark in which some tasks ask for nothing."""
    return record.get("env", {}).get(DO_NOTHING)


def remarks(results: Record) -> dict[str, str]:
    """What a reader of the figures must know, by title."""
    lost = dict.fromkeys(task for r in results["evaluations"] for task in r.get("faults", ()))
    lines = {
        "Ablations": ", ".join(results.get("ablations", ())),
        "Imagined": _imagined(results),
        "Labels": results["labels"] and label_source(results),
        "Privileges": ", ".join(results.get("privileges", ())),
        "Best stage on tuning": results.get("best_stage"),
        "Success means": results.get("success_means"),
        "Stream": STREAM if any("stream" in r for r in results["evaluations"]) else None,
        "Lost to faults": shortened(", ".join(lost), _LONGEST_LIST),
        "Warnings": "\n".join(_warnings(results)),
        "Not measured": "; and ".join(results.get("unavailable", {}).values()),
    }
    return {title: line for title, line in lines.items() if line}


def _imagined(results: Record) -> str | None:
    if "imagined" in results:
        return IMAGINED.format_map(results["imagined"])
    steps = results["costs"].get("inherited", {}).get("imagined_env_steps")
    return (
        f"The run that it starts from played {steps:,} steps in a world model." if steps else None
    )


def _warnings(results: Record) -> Iterator[str]:
    by_stage = results.get("warnings", {})
    for text in dict.fromkeys(text for texts in by_stage.values() for text in texts):
        yield f"{', '.join(stage for stage in by_stage if text in by_stage[stage])}: {text}"


def stage_title(record: Record) -> str:
    return record["stage"] + (f" ({record['repeat']})" if record.get("repeat") else "")


def label_source(results: Record) -> str:
    labels = results["labels"]
    return f"{labels} ({LABEL_SOURCES[labels]})"


def example_title(results: Record) -> str:
    """A method that has labels reflects. Any other changes a draft by looking ahead."""
    cause = "reflection" if results.get("labels") else "lookahead"
    return f"An episode in which {cause} changed an action"


def caption(example: Record) -> str:
    episode = example["episode"]
    outcome = "won" if episode["success"] else "lost"
    return f"Task {episode['task_id']} of {example['split']}, after {example['stage']}: {outcome}."


def turns(episode: Record) -> Iterator[Turn]:
    """Each step's action and observation, and before them the reflection if it changed a draft."""
    for step in episode["steps"]:
        revised = step.get("revised", step["action"] == step.get("refined") != step.get("draft"))
        lines = {}
        if revised:
            gate = ", ".join(f"{k} = {step[k]:.2f}" for k in "pq" if is_present(step.get(k)))
            lines = {key: step.get(key) for key in ("draft", "imagined", "refined")}
            lines["gate"] = gate or None
        lines |= {"action": step["action"], "observed": step["observation"]}
        yield Turn(revised, {label: text for label, text in lines.items() if text is not None})


def print_summary(results: Record, example: Record | None, grids: Iterable[Grid] = ()) -> None:
    """Prints the tables and the example episode. Nothing in either is read as markup."""
    console = rich.console.Console()

    def say(line: str, style: str = "") -> None:
        console.print(_text(line, style))

    say(f"\n{results['method']} on {results['env']}, seed {results['seed']}", "bold")
    for title, line in remarks(results).items():
        say(f"{title}: {line}")
    for table in tables(results):
        say(f"\n{table.split}: {table.group}", "bold")
        console.print(_draw_table(table))
    for grid in grids:
        say(f"\n{grid.caption}", "bold")
        console.print(_draw_lines([grid.header, *grid.rows]))
        if grid.note:
            say(grid.note)
    if example is None:
        if results["labels"]:
            say(f"\n{NO_EXAMPLE}")
        return
    say(f"\n{example_title(results)}", "bold")
    say(f"{caption(example)}\n\n{example['episode']['initial_observation']}\n")
    console.print(_draw_episode(example["episode"]))


def _text(text: object, style: str = "") -> Text:
    return Text(printable(text), style)


def _draw_table(table: Table) -> rich.table.Table:
    lines = [["Stage", *(column.title for column in table.columns)], *table.rows]
    if table.group == _OWN:  # Its figures are many, and their names long.
        lines = [list(line) for line in zip(*lines, strict=True)]
    return _draw_lines(lines)


def _draw_lines(lines: list[list[str]]) -> rich.table.Table:
    drawn = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1)
    )
    (corner, *titles), *rows = lines
    drawn.add_column(corner, overflow="fold")
    for title in titles:
        # One word a line leaves the widest values room in 80 columns.
        drawn.add_column(_text(title.replace(" ", "\n")), justify="right", overflow="fold")
    for row in rows:
        drawn.add_row(*map(_text, row))
    return drawn


def _draw_episode(episode: Record) -> rich.table.Table:
    drawn = rich.table.Table.grid(padding=(0, 2))
    drawn.add_column(justify="right", no_wrap=True)
    drawn.add_column(style="dim", no_wrap=True)
    drawn.add_column(overflow="fold")
    for number, turn in enumerate(turns(episode), start=1):
        for i, (label, text) in enumerate(turn.lines.items()):
            drawn.add_row(
                "" if i else str(number),
                label,
                _text(text, "bold" if label == "action" else ""),
                style="yellow" if turn.revised else None,
            )
    return drawn
