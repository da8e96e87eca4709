"""The renaming of objects in one-room games."""

import random

from comap_jax.data.demonstrations import demonstrate
from comap_jax.envs.rooms.memory import names_in
from comap_jax.methods.self_imitation import rewritten


def test_a_renamed_demonstration_still_fetches_what_its_task_names_from_where_it_was_seen(env):
    rng, renamed_targets = random.Random(0), 0
    for task in rng.sample(env.tasks("train"), 30):
        episode = demonstrate(env, task, env.max_steps)
        other = rewritten(episode, env.symmetry(episode, rng))
        old, goal = (env.language.read_goal(e.initial_observation) for e in (episode, other))
        assert (goal.type, goal.place) == (old.type, old.place)
        assert names_in(other.initial_observation) == names_in(episode.initial_observation)
        renamed_targets += goal.target != old.target

        seen = set()
        for before, step in zip(episode.steps, other.steps, strict=True):
            if step.action.startswith("take"):
                taken = names_in(step.action)[0]
                assert taken.split()[0] == goal.target and taken in seen
            elif step.action.startswith(("go to", "open", "use")):
                assert step.action == before.action
            assert len(set(names_in(step.observation))) == len(set(names_in(before.observation)))
            assert step.observation.count("lamp") == before.observation.count("lamp")
            seen.update(names_in(step.observation))
    assert renamed_targets > 10
