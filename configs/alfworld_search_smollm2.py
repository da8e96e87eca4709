"""One short round of `comap_search` with pretrained weights and LoRA, on two cores.

It shows that the path works, from too few demonstrations to play well.
"""

from ml_collections import ConfigDict

from comap_jax.configs import alfworld_smollm2


def get_config() -> ConfigDict:
    config = alfworld_smollm2.get_config()
    config.method.name = "comap_search"
    config.data.episodes = 48
    config.warm_start.rollouts = 4
    config.self_imitation.update(rounds=1, steps=60, patience=4, replay=6)
    config.lookahead.update(budget=3, candidates=2, depth=1, sure=0.0, forget_rejected=True)
    config.comap_search.update(transitions=80, imagined_tasks=0, imagined_states=8)
    for phase in config.self_imitation, config.comap_search.world_model:
        phase.update(epochs=1, batch_size=4, learning_rate=1e-4)
    config.eval.update(max_episodes=8, held_out_episodes=4)
    return config
