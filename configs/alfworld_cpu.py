"""The real ALFWorld games, from scratch, in under half an hour on two cores.

After the demonstrations, the expert is never asked and the rounds read no reward.
"""

from ml_collections import ConfigDict

from comap_jax.configs import quickstart


def get_config() -> ConfigDict:
    config = quickstart.get_config()
    config.env.name = "alfworld"
    config.model.name = "scratch-matcher"
    config.data.update(episodes=3119, noise=0.2)
    config.prompt.update(context_length=512, max_observation_tokens=32)

    config.method.update(alpha=0.2, beta=0.5)
    config.method.update(state_tail_weight=0.2, distill_share=0.1, hint_share=0.05, hint_weight=0.1)
    config.lookahead.update(candidates=6, temperature=1.5)
    config.calibration.tasks = 196
    config.returns.continuation = "policy"

    config.warm_start.update(state_weight=1.0, probes=2, rollouts=200)
    config.warm_start.policy.update(epochs=4, batch_size=64, learning_rate=0.005)
    config.reflection_init.update(replay=True, episodes=200, demonstrations=600)
    config.rounds.update(episodes=300, demonstrations=1400, rehearsals=600)
    config.rounds.update(labels="hindsight", probes=1, patience=8)
    for phase in config.reflection_init.policy, config.rounds.policy, config.rounds.world_model:
        phase.learning_rate = 0.001
    config.optimizer.weight_decay = 0.05
    config.eval.update(splits=("valid_seen", "valid_unseen"), max_revisions=60)
    return config
