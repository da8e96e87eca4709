"""Every stage on the embedded `household` games, from scratch, in minutes on a laptop."""

from ml_collections import ConfigDict

from comap_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.env.name = "household"
    config.model.update(name="scratch-tiny", dtype="float32", lora_rank=0, lora_dropout=0.0)
    config.data.update(episodes=10_000, noise=0.15)
    config.prompt.update(
        context_length=384,
        condense=True,
        max_action_tokens=8,
        max_observation_tokens=16,
        max_reflection_tokens=8,
    )
    config.method.update(tau_p=0.7, beta=0.3, distill_share=0.25, state_tail_weight=0.3)

    config.warm_start.update(joint=True, state_weight=0.1, rollouts=500)
    config.warm_start.policy.update(epochs=1, batch_size=48, learning_rate=0.01)
    config.reflection_init.episodes = 1000
    config.rounds.update(episodes=800, demonstrations=800, labels="expert")
    for phase in (
        config.warm_start.world_model,
        config.reflection_init.policy,
        config.rounds.policy,
        config.rounds.world_model,
    ):
        phase.update(epochs=1, batch_size=48, learning_rate=0.003)
    config.reflection_init.policy.learning_rate = 0.001

    config.optimizer.update(name="muon", schedule="trapezoid")
    config.train.update(row_length=512, fill_rows=True, block=64, loss_chunk=128, remat=False)
    config.mesh.cpu_devices = 2
    config.rollout.update(temperature=1.0, top_p=1.0, slots=192, rows=64, chunk=8)
    config.eval.update(splits=("valid_unseen",), temperature=0.0)
    return config
