"""Holds a `tuning` split out of training tasks that come without one."""

import hashlib
import itertools
from collections.abc import Mapping

from comap_jax.errors import UserError

_ONE_IN, _AT_MOST = 10, 200


def with_tuning(splits: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Takes a tenth of `train`, up to 200 tasks, chosen by their ids and not by their order."""
    if not (train := splits.get("train")):
        raise UserError(
            f"There must be tasks in a split named 'train'. Found: {', '.join(splits)}."
        )
    if len(train) < 2 and "tuning" not in splits:
        raise UserError("The split 'train' needs two tasks or more: tuning is held out of it.")
    for used, split in itertools.product(("train", "tuning"), splits):
        if split != used and (shared := set(splits.get(used, ())) & set(splits[split])):
            raise UserError(
                f"Task {min(shared)!r} is in both {used} and {split}. A game starts from its id "
                "alone, so held-out tasks need ids of their own."
            )
    if "tuning" in splits:
        return dict(splits)
    shuffled = sorted(train, key=lambda task: hashlib.sha256(task.encode()).digest())
    held = set(shuffled[: min(max(len(train) // _ONE_IN, 1), _AT_MOST)])
    return {
        **splits,
        "train": [task for task in train if task not in held],
        "tuning": [task for task in train if task in held],
    }
