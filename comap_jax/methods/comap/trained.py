"""A trained agent to call by hand, one part of its step at a time."""

from typing import NamedTuple

from comap_jax.data.episodes import Step
from comap_jax.data.tasks import seed_of
from comap_jax.data.transcript import History, Utterance
from comap_jax.errors import UserError
from comap_jax.inference import scheduler
from comap_jax.inference.engine import Engine
from comap_jax.inference.requests import Program, T
from comap_jax.methods.comap.agent import Agent, Decision


class Verdict(NamedTuple):
    """What reflection gives. `refined` and `q` are None if its reply held no action."""

    refined: str | None
    p: float
    q: float | None


class TrainedAgent:
    """Plays one episode at a time.

    Example:
        agent.reset(game.observation)
        for _ in range(env.max_steps):
            if (outcome := game.step(agent.act())).done:
                break
            agent.observe(outcome.observation)
    """

    def __init__(self, agent: Agent, engine: Engine) -> None:
        self._agent, self._engine, self._transcript = agent, engine, agent.transcript
        self._history: History | None = None
        self._decision: Decision | None = None
        self._seed = self._calls = 0
        # This step's own replies, by action: spelled anew, one may lose its thought or not fit.
        self._replies: dict[str, Utterance] = {}

    def reset(self, observation: str, seed: int = 0) -> None:
        """Starts an episode from its first observation."""
        self._history, self._decision = self._transcript.start(observation), None
        self._seed, self._calls, self._replies = seed, 0, {}

    def draft(self) -> str:
        """Returns the action that the policy would take without looking ahead."""
        return self._keep(self._run(self._agent.draft(self._now())))

    def imagine(self, action: str) -> str:
        """Returns the observation that the world model expects from `action`."""
        tokens = self._run(self._agent.imagine(self._now(), self._say(action)))
        return self._transcript.chat.decode(tokens)

    def reflect(self, draft: str, imagined: str) -> Verdict:
        """Returns what the policy makes of a draft and a next state, before the gate."""
        future = self._transcript.observe(imagined)
        p, refined, q = self._run(self._agent.reflect(self._now(), self._say(draft), future))
        return Verdict(self._keep(refined) if refined else None, p, q)

    def act(self) -> str:
        """Drafts, imagines, reflects, and returns the action that the gate picks."""
        self._decision = self._run(self._agent.decide(self._now()))
        return self._keep(self._decision.chosen)

    def observe(self, observation: str, action: str | None = None) -> Step:
        """Adds what the last `act`, or else `action`, led to. Returns the record of that step."""
        decision = self._decision
        if action is not None and not (decision and decision.chosen.action == action):
            decision = Decision(self._say(action))
        if decision is None:
            raise UserError("Call act() before observe(), or say which action was taken.")
        self._history = self._transcript.extend(self._now(), decision.chosen.tokens, observation)
        self._decision, self._replies = None, {}
        return self._agent.record(decision, observation)

    def _now(self) -> History:
        if self._history is None:
            raise UserError("Call reset() with the first observation before anything else.")
        return self._history

    def _keep(self, reply: Utterance) -> str:
        self._replies[reply.action] = reply
        return reply.action

    def _say(self, action: str) -> Utterance:
        command = self._transcript.env.command(action)
        return self._replies.get(command) or self._transcript.say(command)

    def _run(self, program: Program[T]) -> T:
        self._calls += 1
        job = scheduler.Job(program, seed_of(self._seed, self._calls))
        ((_, result),) = scheduler.run(self._engine, [job])
        return result
