"""Keeps the world model of the last round, unless the new one wins its challenge."""

import dataclasses

from comap_jax.core import WORLD_MODEL, Episode, Method, Program, RoleParams, WorldModel
from comap_jax.core.challenge import challenger_wins


def challenged(method: Method, params: RoleParams, updated: RoleParams) -> RoleParams:
    """Returns `updated` or nothing. A new world model imagines the first labels' states again."""
    if not challenger_wins(method, params, updated[WORLD_MODEL]):
        return {}
    prompts, model = method.prompts, WorldModel(method.prompts)

    def imagine_again(episode: Episode) -> Program[Episode]:
        steps = []
        for history, _, step in prompts.replay(episode):
            if step.imagined:
                draft = prompts.parse(tuple(step.info["draft_ids"]))
                imagined = model.decode((yield from model.predict(history, draft)))
                step = dataclasses.replace(step, imagined=imagined)
            steps.append(step)
        return dataclasses.replace(episode, steps=tuple(steps))

    if stored := list(map(Episode.from_json, method.memory.get("_labelled", ()))):
        weights = {WORLD_MODEL: updated[WORLD_MODEL]}
        fresh = method.harness.annotate("first_labels", weights, stored, imagine_again, Episode)
        method.memory["_labelled"] = [episode.to_json() for episode in fresh]
    return updated
