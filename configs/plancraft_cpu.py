"""`comap_search` on PlanCraft's solvable tasks, from scratch, on a CPU."""

from ml_collections import ConfigDict

from comap_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config("comap_search")
    config.env.update(name="plancraft", options='{"impossible": false, "generated": 100000}')
    config.model.update(name="scratch-matcher", dtype="float32", lora_rank=0, lora_dropout=0.0)
    config.data.update(episodes=24_000, noise=0.05)
    config.prompt.update(markov=True, condense=True, context_length=224, max_observation_tokens=100)
    config.prompt.update(max_action_tokens=8, max_reflection_tokens=8)

    config.optimizer.update(name="muon", schedule="trapezoid", weight_decay=0.05)
    config.warm_start.update(rollouts=100)
    config.warm_start.policy.update(epochs=1, batch_size=48, learning_rate=0.005)
    config.warm_start.world_model.update(epochs=1, batch_size=24, learning_rate=0.005)
    config.self_imitation.update(rounds=1, steps=3000, patience=4, batch_size=96, replay=2000)
    config.self_imitation.learning_rate = 0.0005
    config.lookahead.update(budget=8, episode_budget=48, sure=0.8, min_probability=0.01)
    config.comap_search.update(imagined_tasks=0, imagined_states=0, transitions=50_000)
    # Nothing is hidden here, so no token is discounted as unknowable.
    config.comap_search.update(max_entropy=10.0, copy_weight=0.5)
    config.comap_search.world_model.update(epochs=1, batch_size=24, learning_rate=0.003)

    config.train.update(rows=2, row_length=512, fill_rows=True, block=64, remat=False)
    config.rollout.update(temperature=1.0, top_p=1.0, slots=128, rows=32, chunk=24, guesses=3)
    config.eval.update(splits=("test",), temperature=0.0)
    return config
