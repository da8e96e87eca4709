"""Role-Agent on `search_qa`'s generated worlds, from scratch, on a CPU."""

from ml_collections import ConfigDict

from comap_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config("role_agent")
    config.env.name = "search_qa"
    config.model.update(name="scratch-copier", dtype="float32", lora_rank=0, lora_dropout=0.0)
    config.data.episodes = 6000
    config.prompt.update(condense=True, context_length=256, max_observation_tokens=24)
    config.prompt.update(max_action_tokens=4, max_reflection_tokens=4)

    config.optimizer.update(name="muon", schedule="trapezoid", weight_decay=0.05)
    config.warm_start.update(joint=True, state_weight=0.2)
    config.warm_start.policy.update(epochs=1, batch_size=24, learning_rate=0.005)
    config.rl.update(rounds=1, iterations=4, tasks=16, group=5, batch_size=96, learning_rate=0.0002)
    config.role_agent.analysis = "rule"  # So small a model cannot write one.

    config.train.update(rows=1, row_length=512, fill_rows=True, block=64, remat=False)
    config.rollout.update(temperature=1.0, top_p=1.0, slots=96, rows=32, chunk=16, guesses=0)
    config.eval.update(splits=("test",), temperature=0.0, watch_episodes=200, best=False)
    return config
