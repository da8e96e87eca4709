"""COMAP in a corridor, with scripted replies in place of its three models."""

import types

from comap_jax.config import resolve
from comap_jax.configs import smoke
from comap_jax.methods.comap.agent import TEACHER
from tests import scripted
from tests.scripted import Corridors, chat, says

PARAMS = {"policy": [], "world_model": [], "teacher": ["start"]}
WON = scripted.walk(["right"] * 3)


def text(tokens):
    return chat().decode(tokens)


def kind(request):
    if request.role in ("policy", "reflector"):
        return "draft" if request.purpose == "drafts" else "reflect"
    return "teach" if request.role == TEACHER else "sample" if request.temperature else "imagine"


def comap(*ablations, model=None, demonstrations=(WON,), env=None, **overrides):
    sizes = {"prompt.max_observation_tokens": 64, "method.ablations": ablations or None}
    config = resolve(smoke.get_config(), sizes, overrides)
    return scripted.method(config, scripted.Backend(chat(), model), env, demonstrations)


def one_round(*ablations, imagined="cell 0", taught="cell 0", p=0.1, start=0, **overrides):
    """A round of one step. The policy drafts `wait`, and would revise it to `right`."""
    replies = {
        "draft": says("wait"),
        "imagine": says(imagined),
        "reflect": says("right", p),
        "sample": says("a sample"),
        "teach": says(taught),
    }
    sizes = {"env.max_steps": 1, "rounds.episodes": 1, "method.hint_share": 0.0}

    def corridor(task):
        game = scripted.Corridor(start)
        game.observation = "start"
        return game

    method = comap(
        *ablations,
        model=lambda r: replies[kind(r)]._replace(stop=chat().to_user[0]),
        env=Corridors(corridor),
        **sizes | overrides,
    )
    first_label = {"draft": "left", "imagined": "a wall", "revised": True}
    step = scripted.Step("right", "cell 1", **first_label, info={"draft_ids": says("left").tokens})
    if "no_reflection_init" not in ablations and "no_reflection" not in ablations:
        method.memory["_labelled"] = [scripted.Episode("t", True, 1, "cell 0", (step,)).to_json()]
    params, backend = (
        method.train_round(
            PARAMS | {"reflector": []} if "method.own_reflector" in overrides else PARAMS
        ),
        method.harness.backend,
    )
    fits = {"policy" if fit.teacher is None else "world_model": fit for fit in backend.fits}
    examples = [e for fit in backend.fits for episode in fit.data for s in episode for e in s]
    return types.SimpleNamespace(
        method=method,
        params=params,
        fits=fits,
        requests={kind(request): request for request in backend.requests},
        terms={example.term for example in examples},
        of=lambda term: [example for example in examples if example.term == term],
    )
