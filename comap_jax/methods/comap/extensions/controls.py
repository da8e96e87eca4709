"""Other ways for the same weights to act, which show where lookahead's gain comes from."""

import dataclasses
import random
from collections.abc import Sequence

from msgspec.structs import replace

from comap_jax.core import (
    Agent,
    Config,
    Episode,
    History,
    Program,
    Response,
    Tokens,
    WorldModel,
)
from comap_jax.methods.comap.agent import ComapAgent
from comap_jax.methods.comap.config import settings_of
from comap_jax.methods.comap.extensions.search import with_lookahead

SURE = 0.0, 0.7, 0.95


@dataclasses.dataclass(frozen=True)
class ShuffledWorldModel(WorldModel):
    """A world model that answers with what was imagined at some other step."""

    futures: Sequence[Tokens]

    def predict(
        self, history: History, action: Response, temperature: float = 0, top_p: float = 1
    ) -> Program[Tokens]:
        yield from ()
        return random.Random(repr((history.tokens, action.tokens))).choice(self.futures)


def variants(agent: ComapAgent, episodes: Sequence[Episode], config: Config) -> dict[str, Agent]:
    """Returns agents that differ from `agent`, which has played the `episodes`."""
    usual, settings = config.lookahead, settings_of(config)
    changed = {"always": replace(usual, sure=None)}
    changed |= {f"sure_{sure}": replace(usual, sure=sure) for sure in SURE}
    if usual.candidates:
        changed["no_candidates"] = replace(usual, candidates=0)
        changed |= {f"depth_{depth}": replace(usual, depth=depth) for depth in (1, 2)}
    # A gate that was calibrated with candidates would not be fair to an agent that has none.
    fixed = dataclasses.replace(agent, tau_p=settings.tau_p, tau_q=settings.tau_q)
    agents: dict[str, Agent] = {
        name: with_lookahead(fixed if name == "no_candidates" else agent, lookahead)
        for name, lookahead in changed.items()
        if lookahead != usual
    }
    imagined = [step.imagined for e in episodes for step in e.steps if step.imagined is not None]
    if futures := list(map(agent.prompts.chat.encode, imagined)):
        shuffled = ShuffledWorldModel(agent.prompts, futures)
        agents["other_step"] = dataclasses.replace(agent, world_model=shuffled)
    return agents
