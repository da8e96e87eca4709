"""Self-imitation on a GEM game, from scratch. `docs/environments/gym.md` has the commands."""

from ml_collections import ConfigDict

from comap_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config("self_imitation")
    config.env.update(name="gym", game="gem:game:GuessTheNumber-v0-easy", max_steps=4)
    config.model.update(name="scratch-micro", dtype="float32", lora_rank=0, lora_dropout=0.0)
    config.prompt.update(context_length=96, max_observation_tokens=12)
    config.prompt.update(max_action_tokens=2, max_reflection_tokens=2)

    config.optimizer.update(name="muon", schedule="trapezoid")
    config.warm_start.policy.update(epochs=8, batch_size=64, learning_rate=0.01)
    config.self_imitation.update(rounds=4, steps=6000, epochs=2, batch_size=96, learning_rate=0.01)

    config.train.update(rows=2, row_length=256, fill_rows=True, block=64, remat=False)
    config.rollout.update(temperature=0.4, top_p=1.0, slots=128, rows=64, chunk=8, guesses=0)
    config.eval.update(splits=("test",), temperature=0.0, watch_episodes=100, best=False)
    return config
