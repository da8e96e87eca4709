"""COMAP on the real ALFWorld games, from scratch, on two cores."""

from ml_collections import ConfigDict

from comap_jax.configs import quickstart


def get_config() -> ConfigDict:
    config = quickstart.get_config()
    config.env.name = "alfworld"
    config.model.name = "scratch-matcher"
    config.data.update(episodes=3119, noise=0.2)
    config.prompt.update(context_length=512, max_observation_tokens=32)

    config.method.update(alpha=1.0, beta=0.01, tau_p=0.5, state_tail_weight=0.2)
    config.method.update(distill_share=0.5, hint_share=0.2, hint_weight=0.3)
    config.method.own_reflector = True  # So small a policy drafts worse once it learns to reflect.

    config.warm_start.update(state_weight=1.0, rollouts=200, rehearsals=600)
    config.warm_start.policy.update(epochs=10, batch_size=64, learning_rate=0.005)
    config.reflection_init.update(episodes=200, demonstrations=1400)
    config.rounds.update(episodes=300, demonstrations=1400, rehearsals=600)
    config.rounds.update(labels="gate", patience=8)
    for phase in config.reflection_init.policy, config.rounds.policy, config.rounds.world_model:
        phase.learning_rate = 0.001
    config.optimizer.weight_decay = 0.05
    config.eval.update(splits=("valid_seen", "valid_unseen"), max_revisions=60)
    return config
