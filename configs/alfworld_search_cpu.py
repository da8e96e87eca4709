"""`comap_search` on the real ALFWorld games, from 300 demonstrations, on two cores."""

from ml_collections import ConfigDict

from comap_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config("comap_search")
    config.env.name = "alfworld"
    config.model.update(name="scratch-matcher", dtype="float32", lora_rank=0, lora_dropout=0.0)
    config.data.update(episodes=300, noise=0.2)
    config.prompt.update(condense=True, context_length=512, max_observation_tokens=32)
    config.prompt.update(max_action_tokens=8, max_reflection_tokens=8)

    config.optimizer.update(name="muon", schedule="trapezoid", weight_decay=0.05)
    config.warm_start.update(joint=True, state_weight=0.5, rollouts=300)
    config.warm_start.policy.update(epochs=30, batch_size=48, learning_rate=0.005)
    config.warm_start.world_model.update(epochs=2, batch_size=48, learning_rate=0.005)
    config.self_imitation.update(rounds=5, steps=20_000, patience=6, augment=0.7)
    config.self_imitation.update(epochs=2, batch_size=48, learning_rate=0.005)
    # What a closed drawer holds cannot be imagined, so the search is short.
    config.lookahead.update(budget=5, candidates=4, min_probability=1e-4, depth=1, sure=0.0)
    config.lookahead.update(forget_rejected=True, confidence=0.95)
    config.comap_search.update(imagined_tasks=0, imagined_states=0, transitions=10_000)
    config.comap_search.exploration = 0.05
    config.comap_search.world_model.update(epochs=1, batch_size=48, learning_rate=0.003)

    config.train.update(rows=2, row_length=512, fill_rows=True, block=64, remat=False)
    config.rollout.update(temperature=1.0, top_p=1.0, slots=192, rows=64, chunk=8, guesses=0)
    config.eval.temperature = 0.0
    return config
