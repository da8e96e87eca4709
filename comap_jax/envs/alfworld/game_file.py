"""Loads one `game.tw-pddl`."""

import functools
import json
from pathlib import Path
from typing import Any, NamedTuple

from comap_jax.envs.alfworld import grammar
from comap_jax.envs.alfworld.domain import read_domain
from comap_jax.envs.alfworld.pddl import Unplayable
from comap_jax.envs.alfworld.problem import read_problem
from comap_jax.envs.rooms.rules import Rules
from comap_jax.envs.rooms.scene import Scene
from comap_jax.errors import UserError, is_bad_path, shortened

GAMES_FOLDER = "json_2.1.1"
FILE_NAME = "game.tw-pddl"
MAX_BYTES = 4 * 2**20

_CAUSE_LENGTH = 500


class GameFile(NamedTuple):
    """A parsed game. `rules` is None if the official engine is to interpret them."""

    scene: Scene
    put: tuple[str, str]
    rules: Rules | None


def read_json(path: Path) -> dict[str, Any]:
    """Returns the file's fields."""
    if path.stat().st_size > MAX_BYTES:
        raise Unplayable(f"it is larger than the limit of {MAX_BYTES // 2**20} MiB")
    text = path.read_text(encoding="utf-8-sig")
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Unplayable(f"it is not valid JSON ({error})") from error
    for key in ("pddl_domain", "grammar", "pddl_problem"):
        if not isinstance(fields, dict) or not isinstance(fields.get(key), str):
            raise Unplayable(f"it has no text under the key {key!r}")
    return fields


def load(path: Path, *, with_rules: bool) -> GameFile | None:
    """Returns None for a game that is not marked solvable: those are not in the benchmark."""
    try:
        fields = read_json(path)
        if not fields.get("solvable"):
            return None
        task, shared_grammar = grammar.split_task(fields["grammar"])
        scene = read_problem(fields["pddl_problem"], task)
        if not with_rules:
            return GameFile(scene, grammar.read_put(shared_grammar), None)
        rules = _read_rules(fields["pddl_domain"], shared_grammar)
        return GameFile(scene, rules.put, rules)
    except (OSError, UnicodeDecodeError, Unplayable) as error:
        kind = OSError if isinstance(error, OSError) and not is_bad_path(error) else UserError
        raise kind(f"Cannot play {path}: {shortened(str(error), _CAUSE_LENGTH)}.") from error


@functools.lru_cache(maxsize=16)
def _read_rules(domain_text: str, grammar_text: str) -> Rules:
    domain = read_domain(domain_text)
    wording = grammar.read_wording(grammar_text, has_help=domain.has_help)
    return Rules(wording, grammar.read_put(grammar_text), domain.tools)
