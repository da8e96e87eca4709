"""The paper's setting on ALFWorld with Qwen3-4B. It needs an accelerator.

The paper's own values are repeated here, although they are the defaults, so that this file can be
checked against it. `docs/method.md` says which of the remaining choices are ours.

Watch `revise_label_rate` in `metrics.jsonl`. If it is 0 in a round, the gate teaches only to keep
the draft. SmolLM2 then needed the first labels of `alfworld_smollm2.py`, which go past the paper.
"""

from ml_collections import ConfigDict

from comap_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.env.name = "alfworld"
    config.model.update(name="Qwen/Qwen3-4B", lora_rank=8, lora_alpha=16.0, lora_dropout=0.05)
    config.prompt.update(
        context_length=2048,
        thoughts=True,
        max_action_tokens=64,
        max_observation_tokens=192,
        max_reflection_tokens=128,
    )
    config.method.update(tau_p=0.5, tau_q=0.6, tau_wm=0.6, alpha=1.0, beta=0.01, eta=0.5, mu=0.99)
    config.optimizer.update(name="adamw", schedule="cosine", warmup_ratio=0.03)
    config.rounds.update(count=3, labels="gate")
    for phase in config.rounds.policy, config.rounds.world_model:
        phase.update(epochs=3, batch_size=16, learning_rate=2e-5)
    for sampling in config.rollout, config.eval:
        sampling.update(temperature=0.7, top_p=0.9)
    config.eval.best = False  # The paper reports its last round.
    return config
