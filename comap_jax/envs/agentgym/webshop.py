"""AgentGym's WebShop server."""

import contextlib

import msgspec

from comap_jax.envs.agentgym import webshop_splits
from comap_jax.envs.agentgym.served import Served, ServedGame, Splits
from comap_jax.envs.base import Outcome
from comap_jax.envs.webshop import actions, facts, pages, splits
from comap_jax.envs.webshop.environment import WebShop
from comap_jax.errors import EnvFault, UserError

_FIRST_GOAL = "decorative pillows with printing technology"


class _Reply(msgspec.Struct):
    state: str
    reward: float
    done: bool


class _Available(msgspec.Struct):
    has_search_bar: bool
    clickables: list[str]


class _Game(ServedGame):
    def __init__(self, env: Served, handle: int, index: int) -> None:
        super().__init__(env, handle)
        reply = self._client.post("/reset", tuple[str, None], env_idx=handle, session_id=index)
        self.observation = reply[0]

    def admissible_actions(self) -> list[str]:
        """Where the page has a search bar, a search for the instruction stands for all others."""
        with self._using_handle():
            page = self._client.get("/available_actions", _Available, env_idx=self._handle)
        if page.has_search_bar:
            return [actions.search(actions.query_for(pages.condense(self.observation)))]
        return sorted({actions.click(name) for name in page.clickables if actions.can_click(name)})

    def _send(self, action: str) -> Outcome:
        reply = self._client.post("/step", _Reply, env_idx=self._handle, action=action)
        return Outcome(reply.state, reply.reward, reply.done, reply.done and reply.reward == 1)


class ServedWebShop(Served):
    """WebShop's shopping tasks, played over HTTP on an AgentGym server."""

    name = "agentgym/webshop"
    max_steps = 10
    instruction, pieces, success_means = WebShop.instruction, WebShop.pieces, WebShop.success_means
    handle_key = "env_idx"
    indices = range(webshop_splits.GOALS)
    schemes = "disjoint", "upstream"

    def usual_splits(self) -> Splits:
        if self.scheme == "upstream":
            return splits.upstream(webshop_splits.GOALS)
        return webshop_splits.disjoint()

    def check(self, split: str) -> None:
        super().check(split)
        if self.has_usual_splits and self.scheme == "disjoint":
            with contextlib.suppress(EnvFault), contextlib.closing(self._start("0")) as game:
                if _FIRST_GOAL not in game.observation:
                    raise UserError(
                        "The server's goals are not those of WebShop's 1,000 products, so the "
                        "usual splits would share products. Give your own, as the option `splits`."
                    )

    def create(self) -> int:
        return self.client.post("/create", int)

    def reset(self, handle: int, index: int) -> ServedGame:
        return _Game(self, handle, index)

    def is_rejection(self, observation: str) -> bool:
        """Never: WebShop answers an invalid action with the same page."""
        return False

    def rejects(self, before: str, action: str, after: str) -> bool:
        """Choosing an option leaves the page as it is too. Its group's name passes for one."""
        verb, argument = actions.parse(action)
        if before != after or verb == "search":
            return False
        options = before.lower().split(pages.SEPARATOR.lower())[4:-7]
        return not (verb == "click" and pages.read_item(before) and argument in options)

    def command(self, action: str) -> str:
        return actions.command(action)

    def condense(self, observation: str) -> str:
        return pages.condense(observation)

    def facts(self, observation: str) -> frozenset[str]:
        return facts.facts(observation)

    def echo(self, observation: str, action: str) -> str:
        return facts.echo(observation, action)
