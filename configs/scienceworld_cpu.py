"""ScienceWorld's short tasks, from scratch, in under ten minutes on two cores."""

from ml_collections import ConfigDict

from comap_jax.configs import quickstart


def get_config() -> ConfigDict:
    config = quickstart.get_config()
    config.env.update(name="scienceworld", task_types=("short",), max_steps=12)
    config.prompt.update(
        context_length=384,
        max_action_tokens=20,
        max_observation_tokens=48,
        max_reflection_tokens=20,
    )
    # The simulator is the cost here, so few episodes are played, and read many times.
    config.data.update(episodes=400, noise=0.0)
    config.warm_start.rollouts = 48
    config.warm_start.policy.update(epochs=12, batch_size=24)
    config.warm_start.update(state_weight=0.3)
    config.reflection_init.update(episodes=32, demonstrations=400)
    config.rounds.update(count=1, episodes=48, demonstrations=400, labels="gate")
    # Muon's steps do not shrink with the gradient, so a higher rate only shakes a fitted policy.
    for phase in config.reflection_init.policy, config.rounds.policy:
        phase.learning_rate = 0.0002
    config.reflexion.repeats = 12  # Waiting, with the same reply each time, is good play here.

    config.optimizer.weight_decay = 0.05
    config.rollout.update(slots=64, rows=32, chunk=16)
    config.eval.update(splits=("test",), max_episodes=100, max_revisions=20, held_out_episodes=16)
    return config
