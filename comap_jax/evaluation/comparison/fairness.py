"""Refuses runs that cannot be compared, and says what a reader must know of those that can."""

from collections.abc import Iterable, Sequence

from comap_jax.errors import UserError
from comap_jax.evaluation.comparison.runs import Run
from comap_jax.evaluation.summary import is_present

_NOT_OF_THE_GAME = "model weights", "demonstrations"
"""Every other fingerprint is the environment's."""


def distinct_seeds(runs: Sequence[Run]) -> list[Run]:
    by_seed: dict[int, Run] = {}
    for run in runs:
        if (first := by_seed.setdefault(run.seed, run)) is not run:
            raise UserError(
                f"{first.path} and {run.path} have the same settings and the same seed, "
                f"{run.seed}, which would count twice. Leave one out."
            )
    return [by_seed[seed] for seed in sorted(by_seed)]


def common_tasks(runs: Sequence[Run], split: str) -> list[str]:
    """Returns the tasks that all runs were set. One that none has an episode of gets no name."""
    first, seen = runs[0], set(runs[0].evaluations[split].by_task)
    for run in runs[1:]:
        seen.update(run.evaluations[split].by_task)
        if cause := _unlike(first, run, split, len(seen)):
            raise UserError(
                f"{first.path} and {run.path} cannot share the column {run.env} {split}: {cause}."
            )
    return sorted(seen) + [""] * (first.evaluations[split].record["episodes"] - len(seen))


def _unlike(a: Run, b: Run, split: str, tasks_seen: int) -> str | None:
    ours, theirs = a.evaluations[split], b.evaluations[split]
    sizes = [each.record["episodes"] for each in (ours, theirs)]
    if bool(a.name) != bool(b.name):
        return "one is a stored record, which does not name its tasks"
    if a.max_steps != b.max_steps:
        return f"their step limits are {a.max_steps} and {b.max_steps}"
    if a.success_means != b.success_means:
        return f"success means {a.success_means!r} in one and {b.success_means!r} in the other"
    if sizes[0] != sizes[1]:
        return (
            f"they played {sizes[0]} and {sizes[1]} tasks. "
            "Run --mode=eval on one, with the other's eval.max_episodes"
        )
    if tasks_seen > sizes[0]:
        return "they played different tasks"
    both = sorted(ours.by_task.keys() & theirs.by_task.keys())
    openings = {t: {ours.by_task[t].opening, theirs.by_task[t].opening} - {None} for t in both}
    if not (unlike := [task for task in both if len(openings[task]) > 1]):
        return None
    for key in filter(_describes_game, a.settings | b.settings):
        if a.settings.get(key) != b.settings.get(key):
            return f"they differ in {key}, and the same task ids are different tasks"
    if ":" in a.env:  # A user's own game may open at random.
        return None
    return f"task {unlike[0]!r} opens differently in each, so their files or servers differ"


def _describes_game(key: str) -> bool:
    return (
        key.startswith("env.")
        if "." in key or key in ("seed", "init_from")
        else key not in _NOT_OF_THE_GAME
    )


def judges(runs: Sequence[Run], split: str) -> list[str]:
    figures = [run.evaluations[split].record.get("env", {}) for run in runs]
    judged = [each for each in figures if is_present(each.get("sopr"))]
    return sorted({f"{f.get('judge_model')} (prompt {f.get('judge_prompt')})" for f in judged})


def remarks(runs: Sequence[Run], split: str) -> Iterable[str]:
    env, names = runs[0].env, judges(runs, split)
    if len(names) > 1:
        yield f"SoPR on {env} {split} is left out, since its judges differ: {', '.join(names)}."
    elif names:
        yield f"SoPR on {env} was judged by {names[0]}."
    if again := sum(run.evaluations[split].record["repeat"] > 0 for run in runs):
        yield f"On {env} {split}, {again} of the runs had several evaluations. The last counts."
    for run in runs:
        evaluation = run.evaluations[split]
        if lost := evaluation.record.get("lost_episodes"):
            yield f"{run.path} lost {lost} of its episodes on {split} to faults: they are failures."
        if "stream" in evaluation.record:
            yield (
                f"{run.settings['method.name']} learns from the rewards of the evaluated tasks as "
                "it goes. Its episodes depend on one another, which the margin over tasks ignores."
            )
        if run.settings.get("env.imagined"):
            yield (
                f"On {env}, rows with env.imagined trained on imagined games. Their scores are on "
                "the real one, and their steps are the real ones that their world model learned."
            )
        if not run.has_all_costs:
            yield f"{run.path} does not record what the stages that it inherited cost."
        if "demonstrations" in run.settings:
            yield f"On {env}, costs leave out the making of {run.settings['data.demonstrations']}."


def token_remarks(runs: Sequence[Run]) -> Iterable[str]:
    local = {run.env for run in runs if not run.served}
    for env in dict.fromkeys(run.env for run in runs if run.served and run.env in local):
        yield (
            f"On {env}, the tokens of models on a server do not compare with the others'. A server "
            "counts every prompt whole, and a local run only the tokens that it computes."
        )
