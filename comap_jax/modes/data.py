"""`--mode=data`: builds a dataset of episodes, by the expert or from the user's trajectories."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from comap_jax import storage
from comap_jax.data import dataset
from comap_jax.data.demonstrations import expert_demonstrations
from comap_jax.data.episodes import Episode
from comap_jax.data.importing.files import read_entries
from comap_jax.data.importing.importer import import_entries
from comap_jax.errors import UserError
from comap_jax.runner import inputs
from comap_jax.schema import Config


def run(config: Config, output: str, source: str | None, skip_bad: bool) -> None:
    if "://" in output:
        raise UserError(f"--output must be a local folder, not {output}. Copy it there afterwards.")
    folder = Path(output).expanduser().resolve()
    dataset.check_new(folder)
    if source is None and config.data.demonstrations not in ("expert", str(folder)):
        source = config.data.demonstrations
    if source is not None:
        splits = _import(config, folder, storage.locate(source), skip_bad)
    elif skip_bad:
        raise UserError("--skip_bad needs --source.")
    else:
        splits = _demonstrate(config, folder)
    print(_summary(config, folder, splits))


def _demonstrate(config: Config, folder: Path) -> dict[str, list[Episode]]:
    with contextlib.closing(inputs.open_env(config, ["train"])) as env:
        if not env.has_expert:
            raise UserError(f"{env.name} has no expert. Give your own episodes with --source.")
        splits = {"train": expert_demonstrations(config, env)}
        dataset.write(folder, env, splits, dataset.EXPERT)
    return splits


def _import(
    config: Config, folder: Path, source: storage.Location, skip_bad: bool
) -> dict[str, list[Episode]]:
    entries, name = read_entries(source), source.name
    if dataset.is_folder(source) and dataset.read_metadata(source).source == dataset.EXPERT:
        name = dataset.EXPERT
    elif name == dataset.EXPERT:
        name = f"./{name}"
    with contextlib.closing(inputs.open_env(config, ())) as env:
        imported = import_entries(entries, env)
        if imported.bad and not (skip_bad and imported.good):
            advice = "\n--skip_bad imports the others, and lists each of these."
            faults = imported.faults(source) + (advice if imported.good else "")
            raise UserError(f"Nothing was written. {faults}")
        splits = imported.splits()
        dataset.write(folder, env, splits, name, list(map(str, imported.bad)))
    for bad in imported.bad:
        print(f"Skipped {source}, {bad}")
    print(f"Imported {len(imported.good)} of the {len(entries)} in {source}.")
    for remark in imported.remarks(-math.inf if name == dataset.EXPERT else math.inf):
        print(remark)
    return splits


def _summary(config: Config, folder: Path, splits: Mapping[str, Sequence[Episode]]) -> str:
    lines = [f"Wrote {folder}."]
    for split, episodes in splits.items():
        steps, won = sum(len(e.steps) for e in episodes), sum(e.success for e in episodes)
        lines.append(f"  {split}: episodes {len(episodes)}, won {won}, steps {steps}")
    if "train" not in splits:
        return "\n".join([*lines, "No episode is of a training task, so no run can learn from it."])
    lines.append(f"Train on it with --config.data.demonstrations={folder}")
    if not config.prompt.thoughts and any(s.thought for e in splits["train"] for s in e.steps):
        lines.append("Its thoughts are learned only with --config.prompt.thoughts=true")
    return "\n".join(lines)
