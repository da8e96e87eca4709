"""The proposer's rewards, and its loop in corridors whose tasks a scripted model writes."""

import itertools

import jax.numpy as jnp
import pytest

from comap_jax.configs.sweeps import sokoban_proposer_study
from comap_jax.core import UserError
from comap_jax.methods.task_proposer import rewards, writing
from comap_jax.methods.task_proposer.writing import Proposal, Tag
from comap_jax.modes.sweep import grid
from tests import scripted
from tests.methods.iterative import method
from tests.scripted import Corridor, Corridors, chat, says, walk

START = {"policy": [], "reference": []}
SIZES = {"rl.iterations": 2, "rl.tasks": 4, "rl.group": 2, "env.max_steps": 1, "rollout.slots": 1}


class Written(Corridors):
    """`at 2 a` is a task one step from the goal, and `at 0 a` one that no single step wins."""

    admits_tasks = True

    def start(self, task):
        return Corridor(int(task.split()[1]) if task.startswith("at") else 2 * task.endswith("0"))

    def type_of_task(self, task):
        return task[:4] if task.startswith("at") else "own"

    def describe(self, task):
        return "at 0"

    def admit(self, text):
        if not text.startswith("at "):
            raise ValueError("it is nowhere")
        return text


def proposer(texts, env=None, **keys):
    """It writes `texts` in turn, and goes right in every other episode."""
    written, moves = itertools.cycle(texts), itertools.cycle(["right", "wait"])

    def model(request):
        return says(next(written if writing.REQUEST in chat().decode(request.prompt) else moves))

    own = {f"task_proposer.{key}": x for key, x in ({"proposals": 3} | keys).items()}
    agent = method("task_proposer", SIZES | own, env or Written(), model=model)
    agent.harness.log = (rows := []).append
    agent.memory["weaknesses"], agent.rows = [["own", "goal not reached"]], rows
    return agent


def advantages(fit):
    """Those of the written tasks."""
    examples = (example for episode in fit.data for step in episode for example in step)
    written = (e for e in examples if writing.REQUEST in chat().decode(e.history))
    return {chat().decode(e.target): e.value for e in written}


def test_rewards_by_hand():
    assert [rewards.by_success(r, 0.25) for r in ("hardness", "uncertainty", "validity")] == [
        *(0.75, 0.5, 1.0)
    ]
    gradient = {"a": jnp.array([3.0]), "b": jnp.array([4.0])}
    for (a, b), expected in ((6, 8), 1), ((-4, 3), 0), ((-1, 0), -0.6), ((0, 0), 0):
        reference = {"a": jnp.array([a], float), "b": jnp.array([b], float)}
        assert rewards.cosine(gradient, reference) == pytest.approx(expected, abs=1e-6)


def test_each_part_of_the_solvers_reward_is_standardised_before_the_sum():
    won, rejected, slow = walk(["right"] * 3), walk(["jump"]), walk(["wait"])
    unit = 0.5**0.5  # Two different values are this far from their mean.
    for group, weight in ([won, slow], 0.5 + 0.3), ([slow, rejected], 0.2), ([slow, slow], 0):
        expected = [weight * unit, -weight * unit]
        assert rewards.solver_advantages(group, Corridors()) == pytest.approx(expected, abs=1e-4)


def test_refusals_and_duplicates_rank_below_every_valid_task_and_are_never_played():
    agent = proposer(["at 2 a", "at 0 a", "nonsense"], reward="uncertainty")
    agent.train("round_1", START)
    first = advantages(agent.harness.backend.fits[0])
    assert first["at 2 a"] > first.get("at 0 a", 0) > first["nonsense"]
    assert agent.memory["_written"] == ["at 2 a", "at 0 a"]
    assert next(iter(agent.memory["best_tasks"])) == "at 2 a"

    rows = [row for row in agent.rows if row["phase"] == "experience"]
    shares = [[row[f"{name}_share"] for name in ("valid", "distinct", "written")] for row in rows]
    assert shares == [[2 / 3, 1, 0.5], [2 / 3, 0, 0]]


def test_weaknesses_are_those_of_the_games_own_tasks():
    agent = proposer(["at 0 a", "at 0 b", "at 0 c"], reward="hardness")
    agent.train("round_1", START)
    assert len(agent.memory["weaknesses"]) > 1
    assert {kind for kind, _ in agent.memory["weaknesses"]} == {"own"}


def test_the_tasks_that_fit_a_tag_best_are_played():
    tag, kinds = Tag("8x8, 2 boxes, 9 moves"), ["6x6, 2 boxes", "8x8, 1 box", "8x8, 2 boxes"]
    group = [Proposal(tag, None, kind, f"{kind}, 9 moves") for kind in kinds]
    assert writing.shortlist(group) == ["8x8, 2 boxes", "8x8, 1 box"]


def test_alignment_is_with_held_out_tasks_that_teach_nothing_and_a_tie_scores_0():
    class HeldOut(Written):
        def start(self, task):
            return Corridor(2) if task.startswith("tuning") else super().start(task)

    def gradient(weights, data, loss):
        """The reference comes first, and every task's gradient is at 45 degrees against it."""
        sets.append(data)
        return jnp.array([1.0, 0.0] if len(sets) == 1 else [-1.0, 1.0]), 0

    agent, sets = proposer(["at 2 a", "at 0 a", "nonsense"], HeldOut(), reference_tasks=3), []
    agent.harness.backend.gradient = gradient
    agent.train("round_1", START)
    assert len(sets[0]) == 3 * 2
    assert agent.memory["best_tasks"]["at 2 a"] == pytest.approx(-(0.5**0.5))
    assert agent.memory["best_tasks"]["at 0 a"] == 0
    assert not any(task.startswith("tuning") for task in agent.memory["best_tasks"])
    first = advantages(agent.harness.backend.fits[0])
    assert first["at 0 a"] > first["at 2 a"] > first["nonsense"]


@pytest.mark.parametrize("update", ["grpo", "imitation"])
@pytest.mark.parametrize("source", ["model", "selection", "generator"])
def test_every_source_plays_as_many_episodes(source, update):
    texts = [f"at 2 {letter}" for letter in "abcdefg"]
    agent = proposer(texts, source=source, update=update, reward="uncertainty")
    assert agent.train("round_1", START)["policy"]
    assert agent.harness.costs.env_steps == 2 * 4 * 2


def test_the_studys_rows_have_equal_rollouts_with_those_spent_on_scoring():
    def rollouts(values):
        own = {key: values[f"task_proposer.{key}"] for key in ("source", "reward")}
        is_aligned = own["source"] != "generator" and own["reward"] == "alignment"
        is_aligned &= values["method.name"] == "task_proposer"
        tasks = values["rl.iterations"] * values["rl.tasks"]
        tasks += is_aligned * values["task_proposer.reference_tasks"]
        return values["rl.rounds"] * tasks * values["rl.group"]

    runs = grid.plan(sokoban_proposer_study.__file__, {})
    assert {rollouts(run.config.values) for run in runs} == {3 * 256 * 8}


def test_a_game_that_admits_no_task_gets_selection_or_a_refusal():
    assert method("task_proposer").source == "selection"
    agent = method("task_proposer", {"task_proposer.source": "model"})
    with pytest.raises(UserError, match="admits no written task"):
        agent.validate(agent.config, scripted.ENV)


@pytest.mark.parametrize("name", ["role_agent", "self_imitation"])
def test_its_warm_start_and_another_methods_leave_each_other_a_usable_memory(name):
    ours = proposer(["at 2 a"], update="imitation", reward="validity", probes=2, lessons=2)
    ours.train("warm_start", START)
    theirs = method(name, model=lambda request: says("right"))
    theirs.memory = dict(ours.memory)
    theirs.train("round_1", START)
    ours.memory = theirs.memory
    assert ours.train("round_1", START)["policy"]


def test_a_proposer_that_learns_nothing_says_so_and_replays_only_training_tasks():
    agent = proposer(["nonsense"], reference_tasks=1, reference_split="tuning")
    agent.harness.env.start = lambda task: Corridor()
    agent.memory["best_tasks"] = {"tuning/7": 1.0}
    agent.harness.sample = (seen := []).extend
    agent.train("round_1", START)
    assert "tuning/7" not in {episode.task_id for episode in seen} and len(seen) > 4
    warned = " ".join(agent.harness.warnings)
    assert "Of the first: it is nowhere" in warned and "reference task is tied" in warned
    with pytest.raises(UserError, match="add up to less than 1"):
        proposer([], new=0.75)
