"""Search in a learned world model on Sokoban, from scratch, in under 25 minutes on two cores."""

from ml_collections import ConfigDict

from comap_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config("comap_search")
    config.env.name = "sokoban"
    config.model.update(name="scratch-tiny", dtype="float32", lora_rank=0, lora_dropout=0.0)
    config.data.episodes = 100
    config.prompt.update(markov=True, context_length=192, max_observation_tokens=72)
    config.prompt.update(max_action_tokens=2, max_reflection_tokens=2)

    config.optimizer.update(name="muon", schedule="trapezoid", weight_decay=0.05)
    config.warm_start.update(rollouts=200)
    config.warm_start.policy.update(epochs=20, batch_size=32, learning_rate=0.005)
    config.warm_start.world_model.update(epochs=8, batch_size=32, learning_rate=0.01)
    config.self_imitation.update(rounds=4, steps=4000, batch_size=64, learning_rate=0.005)
    config.comap_search.world_model.update(batch_size=32, learning_rate=0.005)

    config.train.update(
        rows=8, row_length=192, fill_rows=True, block=64, loss_chunk=64, remat=False
    )
    config.rollout.update(temperature=1.0, top_p=1.0, slots=256, rows=128, chunk=16, guesses=0)
    config.eval.update(splits=("test",), temperature=0.0)
    return config
