"""WebShop's 1,000 products, from scratch, in about ten minutes on two cores.

Give the files with `env.data_dir`. No test goal is for a product of a training goal.
"""

from ml_collections import ConfigDict

from comap_jax.configs import quickstart


def get_config() -> ConfigDict:
    config = quickstart.get_config()
    config.env.update(name="webshop", max_steps=10)
    config.env.options = '{"catalogue": "small", "brief": true}'
    config.model.name = "scratch-copier"
    config.data.update(episodes=8000, noise=0.1)
    # A page is cut to its ten ids, or to its first options. A search repeats the instruction.
    config.prompt.update(
        context_length=384,
        cut=True,
        max_action_tokens=48,
        max_observation_tokens=12,
        max_reflection_tokens=48,
    )
    config.warm_start.update(state_weight=0.3, rollouts=300)
    config.warm_start.policy.batch_size = 24
    config.reflection_init.update(episodes=300, demonstrations=600)
    config.rounds.update(count=2, episodes=300, demonstrations=600, labels="gate")
    for phase in config.reflection_init.policy, config.rounds.policy:
        phase.learning_rate = 0.0002  # As in scienceworld_cpu, and for the same reason.
    config.eval.splits = ("test",)
    return config
