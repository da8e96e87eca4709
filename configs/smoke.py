"""Every stage in about a minute, on any environment. It shows that things run; it learns little."""

from ml_collections import ConfigDict

from comap_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.env.max_steps = 8
    config.model.update(name="scratch-micro", dtype="float32", lora_rank=0, lora_dropout=0.0)
    config.data.update(episodes=200, noise=0.15)
    config.prompt.update(
        context_length=512,
        condense=True,
        cut=True,
        max_action_tokens=24,
        max_observation_tokens=24,
        max_reflection_tokens=24,
    )

    config.prompting.update(examples=1, pool=4, example_tokens=64)
    config.reflexion.update(trials=2, notes=1, note_tokens=8)
    config.rap.update(simulations=2, depth=2, actions=2, samples=2, votes=1)
    config.itp_i.update(max_horizon=2, forecast_tokens=24, reply_tokens=24)
    config.proplay.update(embedder="words", library_tokens=96, edge_tokens=48, summary_tokens=64)
    config.proplay.update(failure_tokens=64, success_tokens=64, plan_tokens=48, induction_tokens=96)
    config.skills.update(rounds=1, tasks=2, advice_tokens=64, reading_tokens=128, reply_tokens=8)
    config.skills.embedder = "words"
    config.evolving_brain.update(replays=1, note_tokens=8)

    config.warm_start.update(joint=True, rollouts=16)
    config.reflection_init.episodes = 16
    config.rounds.update(count=2, episodes=16, demonstrations=16)
    config.iwm.update(branches=2, epochs=1, batch_size=96, learning_rate=0.01)
    config.wkm.update(writer="rule", neighbours=100, max_advice_tokens=16, max_summary_tokens=16)
    config.itp_r.update(max_horizon=2, iterations=2, episodes=8)
    config.itp_r.online.learning_rate = 0.001
    config.rl.update(rounds=2, iterations=2, tasks=4, group=4, batch_size=96, learning_rate=0.001)
    config.role_agent.analysis = "rule"
    config.task_proposer.update(lessons=16, probes=8, reference_tasks=2, proposals=2)
    config.dpo.update(rounds=2, tasks=8, epochs=1, batch_size=4, learning_rate=0.001)
    config.self_imitation.update(rounds=2, steps=128)
    config.lookahead.update(budget=3, candidates=1)
    config.comap_search.update(imagined_tasks=8, imagined_states=8)
    for phase in (
        config.self_imitation,
        config.comap_search.world_model,
        config.warm_start.policy,
        config.warm_start.world_model,
        config.reflection_init.policy,
        config.rounds.policy,
        config.rounds.world_model,
        config.wkm,
        config.itp_r.warm_up,
    ):
        phase.update(epochs=1, batch_size=24, learning_rate=0.01)

    config.train.update(row_length=512, block=64, remat=False)
    config.rollout.update(slots=16, rows=8, chunk=16, guesses=0)
    config.eval.update(splits=("tuning",), max_episodes=8, held_out_episodes=8)
    return config
