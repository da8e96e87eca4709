import itertools
import re

from comap_jax.configs import scienceworld_cpu, scienceworld_qwen3_4b
from tests import prompted, scripted


def reviewing(asked):
    return "This try is over" in asked.last


def test_a_note_reaches_the_next_trial_and_wins_it():
    def answer(asked):
        if reviewing(asked):
            return f"Do not go {asked.turns[1]}."
        return "right" if "Do not go left." in asked.turns[0] else "left"

    record, (episode,), asked = prompted.evaluate(prompted.method("reflexion", answer))

    (review,) = filter(reviewing, asked)
    assert review.last.startswith("cell -6")
    assert prompted.actions(episode) == ["left"] * 6
    assert len(asked[7].turns) == 1  # Of the first trial, only the note is left.
    assert (record["success_rate"], record["best_of_n_success_rate"]) == (0, 1)
    assert record["notes"] == {"tuning/0": ["Do not go left."]}
    assert (record["acting_costs"]["env_steps"], record["retry_costs"]["env_steps"]) == (6, 3)


def test_a_trial_sees_the_last_three_notes_and_none_follows_the_last_trial():
    numbers = itertools.count(1)
    method = prompted.method(
        "reflexion",
        lambda asked: f"hint {next(numbers)}" if reviewing(asked) else "left",
        {"reflexion.trials": 6, "env.max_steps": 1},
    )
    trials = itertools.filterfalse(reviewing, prompted.evaluate(method)[2])
    shown = ["".join(re.findall(r"hint (\d)", asked.turns[0])) for asked in trials]
    assert (shown, next(numbers)) == (["", "1", "12", "123", "234", "345"], 6)


def test_success_is_reported_by_trial_and_notes_stay_with_their_task():
    def answer(asked):
        """A task that begins in cell -n needs n notes."""
        if reviewing(asked):
            return "hint"
        needed = -int(asked.turns[0].split()[-1])
        return "right" if asked.turns[0].count("hint") >= needed else "wait"

    env = scripted.Corridors(lambda task: scripted.Corridor(-int(task)))
    method = prompted.method("reflexion", answer, {"reflexion.trials": 3}, env)
    record, episodes, _ = prompted.evaluate(method, ["0", "2", "02", "3"])

    assert (record["trials"], record["success_by_trial"]) == (3, [0.25, 0.25, 0.75])
    assert (record["success_rate"], record["best_of_n_success_rate"]) == (0.25, 0.75)
    assert prompted.actions(episodes[3]) == ["wait"] * 4  # Stuck, before the limit of 6.


def test_scienceworlds_configs_let_an_agent_wait():
    for module in scienceworld_cpu, scienceworld_qwen3_4b:
        settings = {"reflexion.trials": 1, "env.max_steps": 12}
        settings["reflexion.repeats"] = module.get_config().reflexion.repeats
        _, (episode,), _ = prompted.evaluate(
            prompted.method("reflexion", lambda _: "wait", settings)
        )
        assert prompted.actions(episode) == ["wait"] * 12
