"""What the model does: it plans and plays a task, and it induces procedures from a reward."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import NamedTuple

from comap_jax.core import (
    POLICY,
    Agent,
    Decision,
    Episode,
    Generate,
    Harness,
    History,
    Policy,
    Program,
    Tokens,
    run_episode,
)
from comap_jax.core.skills import summaries
from comap_jax.core.skills.embedding import Embedder, Vector
from comap_jax.inference.requests import Reply
from comap_jax.methods.proplay import replies
from comap_jax.methods.proplay.graph import Procedure
from comap_jax.methods.proplay.memory import Induction, Memory
from comap_jax.methods.proplay.prompts import Prompts, spell_plan


class Attempt(NamedTuple):
    """One played task, with its summary and the plan that was made for it beforehand."""

    episode: Episode
    summary: summaries.Summary
    plan: list[Procedure]
    plan_reliability: float | None
    embedder: str


@dataclasses.dataclass(frozen=True)
class Programs:
    """They read the memory and never change it.

    Their results hold every vector that it will need, so only one host embeds each text.
    """

    harness: Harness
    prompts: Prompts
    embed: Embedder
    policy: Callable[[str, Tokens], Policy]
    """Returns the policy for a first observation, with advice before its task."""
    memory: Memory

    def attempt(self, task: str, initial_observation: str) -> Program[Attempt]:
        h, graph, settings = self.harness, self.memory.graph, self.harness.config.proplay
        agent = PlanningAgent(self.policy(initial_observation, ()), programs=self)
        episode = yield from run_episode(agent, task, initial_observation, h.max_steps)
        plan, vector = agent.plan, agent.task
        summary = summaries.of_played(episode, h.env, vector)
        path = [graph.resolve(step, settings.plan_similarity) for step in plan]
        reliability = graph.path_reliability(path, vector) if graph.edges else None
        return Attempt(episode, summary, plan, reliability, self.embed.fingerprint)

    def induce(self, latest: summaries.Summary) -> Program[Induction]:
        prompt = self.prompts.induction(self.memory, latest)
        reply = yield from self._ask(prompt, self.harness.config.proplay.induction_tokens)
        text = self.harness.chat.decode(reply.tokens)
        entries, trace = replies.read_library(text, cut=reply.stop is None)
        return Induction(self._embedded(entries), trace, None if entries else text)

    def preplay(self, initial_observation: str, task: Vector) -> Program[list[Procedure]]:
        """It waits for the first procedure, unless there is never going to be one."""
        settings = self.harness.config.proplay
        if settings.graph and not self.memory.graph.nodes:
            return []
        prompt = self.prompts.preplay(self.memory, initial_observation, task)
        reply = yield from self._ask(prompt, settings.plan_tokens)
        return self._embedded(replies.read_plan(self.harness.chat.decode(reply.tokens)))

    def _ask(self, prompt: Tokens, limit: int) -> Program[Reply]:
        sampling = self.harness.config.eval
        return (yield Generate(POLICY, prompt, limit, sampling.temperature, sampling.top_p))

    def _embedded(self, entries: Iterable[replies.Entry]) -> list[Procedure]:
        return [Procedure(name, body, self.embed(name)) for name, body in entries]


@dataclasses.dataclass(kw_only=True)
class PlanningAgent(Agent):
    """An agent that writes a plan before its first step, and reads it as advice."""

    programs: Programs

    def start(self, initial_observation: str) -> Program[History]:
        programs = self.programs
        self.task = programs.embed(summaries.goal_of(initial_observation))
        self.plan = yield from programs.preplay(initial_observation, self.task)
        advice = programs.prompts.advice(programs.memory, self.task, self.plan)
        self.policy = programs.policy(initial_observation, advice)
        return self.prompts.start(initial_observation)

    def act(self, history: History) -> Program[Decision]:
        info = {"knowledge": spell_plan(self.plan)} if self.plan and len(history.turns) == 1 else {}
        return Decision((yield from self.policy.sample(history)), info=info)
