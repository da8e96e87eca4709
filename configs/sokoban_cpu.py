"""Search in a learned world model on Sokoban, from scratch, in under 25 minutes on two cores."""

from ml_collections import ConfigDict

from comap_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config("comap_search")
    config.env.name = "sokoban"
    config.model.update(name="scratch-tiny", dtype="float32", lora_rank=0, lora_dropout=0.0)
    config.data.episodes = 100
    config.prompt.update(markov=True, condense=True, context_length=112, max_observation_tokens=42)
    config.prompt.update(max_action_tokens=2, max_reflection_tokens=2)

    config.optimizer.update(name="muon", schedule="trapezoid", weight_decay=0.05)
    config.warm_start.update(rollouts=80)
    config.warm_start.policy.update(epochs=40, batch_size=24, learning_rate=0.005)
    config.warm_start.world_model.update(epochs=14, batch_size=20, learning_rate=0.01)
    config.self_imitation.update(rounds=3, steps=260, batch_size=40, learning_rate=0.005)
    # A policy that has fitted few levels is sure of wrong moves, so unlikely ones are tried too.
    config.lookahead.update(budget=128, min_probability=1e-4, veto=0.5)
    config.comap_search.update(imagined_tasks=1200, imagined_states=0, imagined_rounds=2)
    config.comap_search.world_model.update(epochs=4, batch_size=20, learning_rate=0.005)

    config.train.update(rows=2, row_length=512, fill_rows=True, block=32, remat=False)
    config.rollout.update(temperature=1.0, top_p=1.0, slots=192, rows=32, chunk=24, guesses=0)
    config.eval.update(splits=("test",), temperature=0.0, watch_episodes=200)
    return config
