import collections

from comap_jax.data.demonstrations import demonstrate
from comap_jax.data.tasks import draw_tasks, fixed_subset, tasks_hash
from tests.scripted import ENV

TASKS = [f"task {i}" for i in range(10)]


def test_tasks_are_drawn_evenly_with_distinct_samples():
    drawn = draw_tasks(TASKS, 25, seed=0)
    assert len(set(drawn)) == 25
    assert sorted(collections.Counter(task for task, _ in drawn).values()) == [2] * 5 + [3] * 5


def test_subsets_are_nested_and_told_apart_by_their_hash():
    small, large = fixed_subset(TASKS, 3), fixed_subset(TASKS, 6)
    assert set(small) < set(large)
    assert fixed_subset(TASKS, None) == fixed_subset(TASKS, 99) == TASKS
    assert tasks_hash(small) == tasks_hash(small[::-1]) != tasks_hash(large)


def test_only_marked_steps_of_a_demonstration_are_not_the_experts():
    rejected = 0
    for seed, task in enumerate(ENV.tasks("train")[:40]):
        game = ENV.start(task)
        for step in demonstrate(ENV, task, 20, noise=0.3, seed=seed).steps:
            assert step.random or step.action == game.expert_action()
            assert game.step(step.action).observation == step.observation
            rejected += ENV.is_rejection(step.observation)
    assert rejected > 0
