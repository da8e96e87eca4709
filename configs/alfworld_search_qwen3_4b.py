"""`comap_search` on ALFWorld with Qwen3-4B. It needs an accelerator, and has not run on one."""

from ml_collections import ConfigDict

from comap_jax.configs import alfworld_qwen3_4b


def get_config() -> ConfigDict:
    config = alfworld_qwen3_4b.get_config()
    config.method.name = "comap_search"
    config.prompt.condense = True
    # What a closed drawer holds cannot be imagined, so the search is short.
    config.lookahead.update(budget=6, depth=3, sure=0.9)
    config.self_imitation.update(rounds=3, steps=30_000, learning_rate=1e-4)
    config.comap_search.update(imagined_tasks=0, imagined_states=3000)
    for phase in config.warm_start.world_model, config.comap_search.world_model:
        phase.learning_rate = 1e-4
    config.eval.update(temperature=0.0, best=True)
    return config
