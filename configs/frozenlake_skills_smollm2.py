"""A skill method with real pretrained weights, on a CPU. It counts unreadable replies.

Choose the method with `--config.method.name`. The lakes are so easy that some are won by chance,
without which the libraries' writer would have nothing to read. It is too small to measure a gain.
"""

from ml_collections import ConfigDict

from comap_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.method.name = "skill_adam"
    config.env.update(name="frozenlake", options='{"max_moves": 2}', max_steps=3)
    config.model.update(name="HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
    config.prompt.update(context_length=512, max_action_tokens=4, max_observation_tokens=32)
    config.prompt.max_reflection_tokens = 20

    config.prompting.update(examples=1, pool=4, example_tokens=128)
    config.skills.update(rounds=1, tasks=8, advice_tokens=96, reading_tokens=384, reply_tokens=96)
    config.evolving_brain.update(replays=1, note_tokens=32)

    config.rollout.update(slots=8, rows=8, chunk=16)
    config.eval.update(splits=("tuning",), watch=False, max_episodes=2)
    return config
