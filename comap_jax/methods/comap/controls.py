"""Other ways for the same weights to act, which show where lookahead's gain comes from."""

import dataclasses
import random
from collections.abc import Sequence

from ml_collections import ConfigDict

from comap_jax.config import resolve
from comap_jax.data.episodes import Episode
from comap_jax.data.tokens import Tokens
from comap_jax.data.transcript import History, Utterance
from comap_jax.evaluation import metrics
from comap_jax.inference.requests import Costs, Program
from comap_jax.methods.comap.lookahead import Searcher
from comap_jax.workdir import Record

SURE = 0.0, 0.7, 0.95


@dataclasses.dataclass(frozen=True)
class Misled(Searcher):
    """Takes the same second look, but at what was imagined at some other step."""

    futures: Sequence[Tokens] = ()

    def future(self, history: History, draft: Utterance) -> Program[Tokens]:
        yield from ()
        return random.Random(repr((history.tokens, draft.tokens))).choice(self.futures)


def variants(
    agent: Searcher, episodes: Sequence[Episode], fixed: ConfigDict
) -> dict[str, Searcher]:
    """Returns those that differ from `agent`, which has played the `episodes`.

    `fixed` is the config's own `method` section: a gate that was calibrated with candidates would
    not be fair to an agent that has none.
    """
    changes: dict[str, Record] = {"always": {"lookahead.sure": None}}
    changes |= {f"sure_{sure}": {"lookahead.sure": sure} for sure in SURE}
    if agent.config.lookahead.candidates:
        changes["no_candidates"] = {"lookahead.candidates": 0, "method": fixed}
        changes |= {f"depth_{depth}": {"lookahead.depth": depth} for depth in (1, 2)}
    configs = {name: resolve(agent.config, change) for name, change in changes.items()}
    agents = {
        name: dataclasses.replace(agent, config=config)
        for name, config in configs.items()
        if config != agent.config
    }
    imagined = [step.imagined for e in episodes for step in e.steps if step.imagined is not None]
    if futures := list(map(agent.transcript.chat.encode, imagined)):
        agents["other_step"] = Misled(**vars(agent), futures=futures)
    return agents


def figures(tasks: Sequence[str], episodes: Sequence[Episode], costs: Costs) -> Record:
    """Enough to pair a way of acting with another, task by task. A lost episode is not won."""
    won = {episode.task_id for episode in episodes if episode.success}
    return {
        "success_rate": metrics.success_rate(episodes, tasks),
        "tokens": costs.prompt_tokens + costs.generated_tokens,
        "failed": [task for task in tasks if task not in won],
    }
