"""`comap_search` in a corridor: a policy that prefers the wrong way, and a scripted world model."""

import math
import re

from comap_jax.inference.requests import Reply
from tests import trained
from tests.scripted import REJECTED, Corridor
from tests.trained import chat

PARAMS = {"policy": [], "world_model": []}
WRONG_WAY = {"wait": 0.6, "left": 0.3, "right": 0.1}
_LAST_STEP = rf"cell (-?\d+)(?:[a-z]+{REJECTED})*?([a-z]*?)(?:cell -?\d+|{REJECTED})?$"


def truth(cell, action):
    """The next cell's text, and its probability."""
    return Corridor(cell).step(action).observation, 1.0


def searching(*ablations, policy=WRONG_WAY, world=truth, **overrides):
    stop = chat().to_user[0]

    def model(role, text, request):
        cell, action = re.search(_LAST_STEP, text).groups()
        if role == "policy":
            options = [(*chat().encode(name), math.log(p)) for name, p in policy.items()]
            token, log_prob = next(o for o in options if request.forced in ((), o[:1]))
            return Reply((token,), (log_prob,), stop, 0.5, 0.0, [options, [(stop, 0.0)]])
        imagined, confidence = world(int(cell), action)
        won = 9 if imagined == "cell 3" else -9
        tokens = () if request.max_tokens == 1 else chat().encode(imagined)
        heads = 0, 9 if imagined == REJECTED else -9, won, won, 0, 0
        return Reply(tokens, (0.0,) * len(tokens), stop, 0.5, math.log(confidence), (), heads)

    keys = {"lookahead": {"budget": 32, "candidates": 2}, "method.ablations": ablations or None}
    return trained.method("comap_search", model, **keys | {"prompt.markov": True} | overrides)
