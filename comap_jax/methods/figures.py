"""What the baselines that imagine report of their world model."""

from collections.abc import Sequence

from comap_jax.data.episodes import Episode
from comap_jax.evaluation import metrics
from comap_jax.methods.acting import Actor
from comap_jax.workdir import Record


def imagination_figures(actor: Actor, episodes: Sequence[Episode]) -> Record:
    """Delta-F1, over the steps that executed the very action that was imagined."""
    accuracies, copies = [], []
    for episode in episodes:
        for seen, step in zip(metrics.observations(episode), episode.steps, strict=False):
            if step.imagined is not None and step.draft == step.action:
                accuracies.append(actor.accuracy(seen, step.imagined, step.observation))
                copies.append(actor.accuracy(seen, actor.transcript.shown(seen), step.observation))
    return {
        "delta_f1": metrics.mean(accuracies),
        "copy_delta_f1": metrics.mean(copies),
        "delta_f1_steps": len(accuracies),
    }
