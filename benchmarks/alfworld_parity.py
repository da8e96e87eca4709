"""Plays the validation games on both ALFWorld engines, and fails on any difference.

    python -m benchmarks.alfworld_parity --workers 2

Needs the `alfworld` extra, and a data folder of old-grammar games or of new-grammar games.
"""

import argparse
import collections
import concurrent.futures
import dataclasses
import functools
import importlib.resources
import json
import multiprocessing
import os
import random
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from comap_jax.envs import Environment, Game, make_env
from comap_jax.envs.alfworld import game_file, grammar
from comap_jax.errors import UserError

MIXED_STEPS = 27
"""Steps of mixed play, after which the expert finishes the game."""
STEP_LIMIT = 100
ENGINES = ("fast", "official")


@dataclasses.dataclass
class Comparison:
    """One game on both engines. Times are CPU seconds in `step`, by engine."""

    task: str
    seconds: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    sources: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    verbs: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    won: bool = False
    difference: str | None = None


def random_action(rng: random.Random, game: Game) -> str:
    """Chooses a verb first, so that the many `go to` actions do not crowd out the rare verbs."""
    by_verb = collections.defaultdict(list)
    for action in game.admissible_actions():
        by_verb[action.split()[0]].append(action)
    verbs = list(by_verb)
    weights = [1 if verb in ("inventory", "help", "close") else 3 for verb in verbs]
    return rng.choice(by_verb[rng.choices(verbs, weights)[0]])


def invalid_action(rng: random.Random, game: Game, earlier: list[str]) -> str:
    """Returns a near miss: a misspelt action, or one that was admissible at an earlier step."""
    action = random_action(rng, game)
    misspelt = [action.upper(), f"{action}.", action.replace(" ", "  "), f"{action}9", "", "help"]
    other_grammar = [
        re.sub(r"put (.*) in/on", r"move \1 to", action),
        re.sub(r"move (.*) to", r"put \1 in/on", action),
    ]
    admissible = set(game.admissible_actions())
    stale = sorted(set(earlier) - admissible)
    if stale and rng.random() < 0.5:
        return rng.choice(stale)
    return rng.choice([text for text in misspelt + other_grammar if text not in admissible])


def can_win_after(game: Game, action: str) -> bool:
    """A few objects can be taken but never put down, which ends all hope of a win."""
    game = game.fork()
    game.step(action)
    return any(game.step(game.expert_action()).success for _ in range(STEP_LIMIT - MIXED_STEPS))


def actions(rng: random.Random, game: Game) -> Iterator[tuple[str, str]]:
    """Yields each action for a game that is being played, after the name of its source."""
    earlier: list[str] = []
    for _ in range(MIXED_STEPS):
        earlier += game.admissible_actions()
        (source,) = rng.choices(["expert", "random", "invalid"], [3, 6, 2])
        if source == "expert":
            yield source, game.expert_action()
        elif source == "random":
            action = random_action(rng, game)
            yield source, action if can_win_after(game, action) else "look"
        else:
            yield source, invalid_action(rng, game, earlier)
    for _ in range(STEP_LIMIT - MIXED_STEPS):
        yield "expert", game.expert_action()


@functools.cache
def environment(data_dir: Path, engine: str) -> Environment:
    return make_env("alfworld", data_dir=data_dir, engine=engine)


def compare(data_dir: Path, seed: int, task: str) -> Comparison:
    result = Comparison(task)
    games = {engine: environment(data_dir, engine).start(task) for engine in ENGINES}
    played: list[str] = []

    def agree(outcomes: list[object]) -> bool:
        fast, official = (
            (game.observation, game.admissible_actions(), outcome)
            for game, outcome in zip(games.values(), outcomes, strict=True)
        )
        if fast != official:
            result.difference = f"{task} after {played}\n  fast: {fast}\n  official: {official}"
        return fast == official

    if not agree([None, None]):
        return result
    for source, action in actions(random.Random(f"{seed}/{task}"), games["fast"]):
        outcomes = []
        for engine, game in games.items():
            began = time.thread_time()
            outcomes.append(game.step(action))
            result.seconds[engine] += time.thread_time() - began
        played.append(action)
        result.sources[source] += 1
        if outcomes[0].observation != grammar.REJECTION:
            result.verbs[action.split()[0]] += 1
        result.won = outcomes[0].success
        if not agree([*outcomes]) or (result.won and len(played) >= MIXED_STEPS):
            break
    return result


def converted(fields: dict, *, regenerate: bool) -> dict:
    """Gives a game the new grammar, in one of the two ways in which ALFWorld's own tools do.

    Its generator uses the package's logic files. Its patch edits the old text, and writes the
    reply to `help` in place and not as a symbol.
    """
    logic = importlib.resources.files("alfworld") / "data"
    domain, rules = (logic / "alfred.pddl").read_text(), (logic / "alfred.twl2").read_text()
    if regenerate:
        task, _ = grammar.split_task(fields["grammar"])
        rules = rules.replace("Your task is to: UNKNOWN GOAL.", task)
        return fields | {"pddl_domain": domain, "grammar": rules}
    help_text = f"\n{grammar.read_wording(rules, has_help=True).help}"
    help_rule = domain[domain.index("(:action help") :]
    patched = (
        fields["grammar"]
        .replace("{lend.name}", "{r.name}")
        .replace("put {o} in/on {r}", "move {o} to {r}")
        .replace("put the {o.name} in/on the", "move the {o.name} to the")
    )
    return fields | {
        "pddl_domain": fields["pddl_domain"].rpartition(")")[0] + help_rule,
        "grammar": f'{patched}\naction help {{ template :: "help"; feedback :: "{help_text}"; }}\n',
    }


def write_converted(source: Path, target: Path, tasks: list[str]) -> None:
    """Makes a data folder of converted games. It shares the training games, for the expert."""
    source, target = source / game_file.GAMES_FOLDER, target / game_file.GAMES_FOLDER
    for number, task in enumerate(tasks):
        fields = game_file.read_json(source / task / game_file.FILE_NAME)
        (target / task).mkdir(parents=True)
        text = json.dumps(converted(fields, regenerate=number % 2 == 0))
        (target / task / game_file.FILE_NAME).write_text(text)
    (target / "train").symlink_to(source.absolute() / "train")


def run(label: str, data_dir: Path, tasks: list[str], options: argparse.Namespace) -> bool:
    """Compares the engines on these tasks, prints a summary, and returns whether they agree."""
    results = []
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(options.workers, spawn) as pool:
        comparisons = pool.map(functools.partial(compare, data_dir, options.seed), tasks)
        for result in tqdm(comparisons, label, len(tasks), unit="game"):
            results.append(result)
            if result.difference:
                tqdm.write(result.difference)

    def total(field: str) -> collections.Counter[str]:
        return sum((getattr(result, field) for result in results), collections.Counter())

    differing = sum(result.difference is not None for result in results)
    steps = total("sources").total()
    print(f"{label}: {len(results)} games, {steps} steps, {differing} games differ")
    print(f"  won: {sum(result.won for result in results)}")
    print(f"  actions: {dict(total('sources').most_common())}")
    print(f"  accepted: {dict(total('verbs').most_common())}")
    if steps:
        fast, official = (total("seconds")[engine] / steps for engine in ENGINES)
        print(f"  per step: {fast * 1e6:.1f} us against {official * 1e3:.1f} ms", end="")
        print(f", {official / fast:.0f} times faster", flush=True)
    return not differing


def spread(tasks: list[str], count: int | None) -> list[str]:
    """Returns `count` evenly spaced tasks, or all of them."""
    count = len(tasks) if count is None else min(count, len(tasks))
    return [tasks[i * len(tasks) // count] for i in range(count)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, default=os.environ.get("ALFWORLD_DATA"))
    parser.add_argument("--games", type=int, help="games to play as they are (default: all)")
    parser.add_argument("--converted", type=int, help="games to convert and play (default: all)")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.data_dir is None:
        parser.error("name the games' folder with --data-dir or $ALFWORLD_DATA")
    try:
        env = environment(options.data_dir, "official")
        tasks = env.tasks("valid_seen") + env.tasks("valid_unseen")
    except UserError as error:
        parser.error(str(error))

    is_old = "in/on" in env.command("put mug 1 on desk 1")
    agree = True
    if chosen := spread(tasks, options.games):
        agree &= run("old grammar" if is_old else "new grammar", options.data_dir, chosen, options)
    if is_old and (chosen := spread(tasks, options.converted)):
        with tempfile.TemporaryDirectory() as folder:
            write_converted(options.data_dir, Path(folder), chosen)
            agree &= run("new grammar", Path(folder), chosen, options)
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
