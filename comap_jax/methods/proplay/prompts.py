"""What the model is shown of its memory. Every part has a budget, however much is remembered."""

import dataclasses
from collections.abc import Sequence

from comap_jax.core.skills.budgets import OUTSIDE, fill, outside_turn
from comap_jax.core.skills.embedding import Vector
from comap_jax.core.skills.summaries import Summary, spell
from comap_jax.data.prompt_builder import PromptBuilder, system_prompt
from comap_jax.data.tokens import Tokens
from comap_jax.methods.proplay.config import ProPlayConfig
from comap_jax.methods.proplay.graph import Procedure
from comap_jax.methods.proplay.memory import Memory, most_similar

_LIBRARY = "\n\nKnown procedures:"
_EDGES = "\n\nWhich procedure has followed which:"
_FAILURES = "\n\nWhat went wrong in tasks like this one:"
_PREPLAY = """

Plan the task at the top. Whatever is recalled above is evidence, not a rule. If tries have \
failed, first say briefly why. Then list the stages, each under the exact name of a known \
procedure, or under a new name if none fits:
Plan:
1. <name>
   - <what to do in this very task>"""
_EARLIER = "\n\nEarlier episodes that earned a reward:"
_LATEST = "\n\nThe latest episode:"
_INDUCE = """

Bring the procedures up to date, going only by the steps that helped. A procedure is one stage of \
a task that other tasks could use too. Add those that are missing, complete those that lack a \
step, and correct those that are wrong. Write {object} or {place} instead of any particular one. \
Give every procedure in full, changed or not. End with those that the latest episode followed, in \
order:
Procedure: <short name>
Purpose: <what it achieves>
1. <step>

Trace: <name> -> <name>"""
_PLAN = "Your plan for the task below. Depart from it where the game calls for that:"
_ADVICE = "Procedures that have helped in other tasks:"
_GAP = "\n\n"


@dataclasses.dataclass(frozen=True)
class Prompts:
    """The builder of the prompts for planning, advice and induction, within their token budgets."""

    builder: PromptBuilder
    settings: ProPlayConfig
    """The config's `proplay` section."""

    def room(self) -> int:
        """Returns the most tokens by which a request and its reply outgrow the context."""
        s = self.settings
        advice = self._size(_PLAN, _ADVICE, _GAP) + max(s.plan_tokens, s.library_tokens)
        preplay = self._size(OUTSIDE, _LIBRARY, _EDGES, _FAILURES, _PREPLAY)
        preplay += s.library_tokens + s.edge_tokens + s.failure_tokens + s.plan_tokens
        induction = len(outside_turn(self.builder, ()))
        induction += self._size(_LIBRARY, _EARLIER, _LATEST, _INDUCE)
        induction += s.library_tokens + s.success_tokens + s.summary_tokens + s.induction_tokens
        return max(advice, preplay, induction - self.builder.settings.context_length)

    def preplay(self, memory: Memory, observation: str, task: Vector) -> Tokens:
        settings = self.settings
        shown, library = self._library(memory, task)
        failures = most_similar(memory.failures, task, settings.failure_similarity)
        return outside_turn(
            self.builder,
            self._task_tokens(observation)
            + self._under(_LIBRARY, library)
            + self._under(_EDGES, self._edges(memory, task, shown))
            + self._under(_FAILURES, self._summaries(failures, settings.failure_tokens))
            + self._encode(_PREPLAY),
        )

    def advice(self, memory: Memory, task: Vector, plan: Sequence[Procedure]) -> Tokens:
        """What the agent reads before its task: the plan, or without one the library."""
        if plan:
            steps = self._encode(f"\n{spell_plan(plan)}")[: self.settings.plan_tokens]
            return self._encode(_PLAN) + steps + self._encode(_GAP)
        library = self._under(_ADVICE, self._library(memory, task)[1])
        return library and library + self._encode(_GAP)

    def induction(self, memory: Memory, latest: Summary) -> Tokens:
        earlier = most_similar(memory.successes, latest.vector, threshold=-2)
        return outside_turn(
            self.builder,
            self._under(_LIBRARY, self._library(memory, latest.vector)[1])
            + self._under(_EARLIER, self._summaries(earlier, self.settings.success_tokens))
            + self._under(_LATEST, self._summary(latest))
            + self._encode(_INDUCE),
        )

    def _library(self, memory: Memory, task: Vector) -> tuple[set[int], Tokens]:
        """The procedures that fit, chosen by relevance and listed oldest first."""
        graph, room, chosen = memory.graph, self.settings.library_tokens, {}
        for i in graph.by_relevance(task, self.settings.reliability):
            tokens = self._encode(f"\n\nProcedure: {graph.nodes[i].name}\n{graph.nodes[i].body}")
            if len(tokens) <= room:
                chosen[i], room = tokens, room - len(tokens)
        return set(chosen), sum((chosen[i] for i in sorted(chosen)), ())

    def _edges(self, memory: Memory, task: Vector, shown: set[int]) -> Tokens:
        nodes, rated, lines = memory.graph.nodes, self.settings.reliability, []
        for edge in (e for e in memory.graph.edges if {e.source, e.target} <= shown):
            reliability = edge.reliability(task) if rated else 0
            rating = f"reliability for this task {reliability:.2f}, " if rated else ""
            pair = f"{nodes[edge.source].name} -> {nodes[edge.target].name}"
            lines.append((-reliability, -edge.count, f"\n{pair} ({rating}uses {edge.count})"))
        return fill((self._encode(line) for *_, line in sorted(lines)), self.settings.edge_tokens)

    def _summaries(self, summaries: Sequence[Summary], room: int) -> Tokens:
        return fill(map(self._summary, summaries), room)

    def _summary(self, summary: Summary) -> Tokens:
        return spell(self.builder.chat, summary, self.settings.summary_tokens)

    def _task_tokens(self, observation: str) -> Tokens:
        """The first observation, as much of it as the agent will read."""
        builder, chat = self.builder, self.builder.chat
        system = system_prompt(builder.env, builder.settings)
        start = len(chat.begin + chat.after_system) + self._size(system)
        return builder.start(observation).tokens[start : -len(chat.to_agent)]

    def _under(self, heading: str, content: Tokens) -> Tokens:
        return content and self._encode(heading) + content

    def _size(self, *texts: str) -> int:
        return sum(len(self._encode(text)) for text in texts)

    def _encode(self, text: str) -> Tokens:
        return self.builder.chat.encode(text)


def spell_plan(plan: Sequence[Procedure]) -> str:
    lines: list[str] = []
    for number, step in enumerate(plan, start=1):
        lines += f"{number}. {step.name}", *(f"   {line}" for line in step.body.splitlines())
    return "\n".join(lines)
