"""COMAP on the real ALFWorld games, with pretrained weights and LoRA, on two cores.

A core trains on about a hundred tokens a second, so these settings save tokens. Above all, one
adapter learns the demonstrations' actions and states together, and is then copied to each role.
"""

from ml_collections import ConfigDict

from comap_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.env.update(name="alfworld", max_steps=20)
    config.model.update(name="HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
    config.model.update(lora_rank=16, lora_alpha=32.0, lora_dropout=0.0)
    config.data.update(episodes=600, noise=0.1)
    config.prompt.update(context_length=1024, condense=True, instruction=False)
    config.prompt.update(max_action_tokens=20, max_observation_tokens=64, max_reflection_tokens=20)
    config.method.update(distill_share=0.5, hint_share=0.05, mu=0.9)
    config.optimizer.schedule = "trapezoid"

    config.warm_start.update(joint=True, state_weight=0.5, rollouts=24)
    # On the expert's own path only a tenth of the labels say to revise, and no revision is learned.
    config.reflection_init.update(episodes=64, roll_in=0.75, keep_share=0.25)
    config.rounds.update(count=1, episodes=12, demonstrations=12, patience=4)
    config.itp_r.update(max_horizon=2, iterations=2, episodes=2)
    config.itp_r.online.update(batch_size=4, learning_rate=1e-4)
    for phase in config.warm_start.policy, config.iwm, config.wkm:
        phase.update(epochs=1, batch_size=4, learning_rate=1.5e-3)
    for phase in (
        config.warm_start.world_model,
        config.reflection_init.policy,
        config.rounds.policy,
        config.rounds.world_model,
        config.itp_r.warm_up,
    ):
        phase.update(epochs=1, batch_size=4, learning_rate=3e-4)

    config.train.update(row_length=1024, fill_rows=True, block=128, loss_chunk=64, remat=False)
    config.rollout.update(slots=48, rows=16, chunk=16, guesses=0)
    config.eval.update(splits=("valid_seen",), temperature=0.0, watch=False, held_out_episodes=12)
    config.eval.update(reviewed_episodes=20, max_revisions=4)
    return config
