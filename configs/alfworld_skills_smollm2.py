"""A skill method on a few real ALFWorld games with real pretrained weights, on a CPU.

Choose the method with `--config.method.name`. It counts unreadable replies, and measures no gain.
"""

from ml_collections import ConfigDict

from comap_jax.configs import alfworld_prompting_smollm2


def get_config() -> ConfigDict:
    config = alfworld_prompting_smollm2.get_config()
    config.method.name = "skill_adam"
    config.env.max_steps = 2
    config.prompting.update(pool=4, example_tokens=128)
    config.skills.update(rounds=1, tasks=2, advice_tokens=96, reading_tokens=256, reply_tokens=64)
    config.evolving_brain.update(replays=1, note_tokens=48)
    config.eval.update(watch=False, max_episodes=1)
    return config
