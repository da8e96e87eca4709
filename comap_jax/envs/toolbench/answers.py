"""An episode as the benchmark scores it: its proxies, and its record for the official evaluator."""

import dataclasses
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from comap_jax.envs.base import Played
from comap_jax.envs.toolbench import calls, functions, text
from comap_jax.envs.toolbench.cache import Cache
from comap_jax.envs.toolbench.calls import Call
from comap_jax.envs.toolbench.functions import Function
from comap_jax.envs.toolbench.queries import Task

_FINISH_SCHEMA = {
    "name": calls.FINISH,
    "description": "Ends the task, with an answer for the user or by giving up.",
    "parameters": {
        "type": "object",
        "properties": {
            "return_type": {"type": "string", "enum": [calls.GIVE_ANSWER, calls.GIVE_UP]},
            "final_answer": {"type": "string", "description": "Needed with give_answer."},
        },
        "required": ["return_type"],
    },
}


@dataclasses.dataclass(frozen=True)
class Attempt:
    """An episode with its task, read as tool calls and a final answer for scoring."""

    task: Task
    episode: Played

    @property
    def steps(self) -> list[tuple[Call, str]]:
        return [(calls.parse(step.action), step.observation) for step in self.episode.steps]

    @property
    def ending(self) -> Call | None:
        """The call of Finish that ended it, if one did."""
        return next((call for call, reply in self.steps[-1:] if _ends(call, reply)), None)

    @property
    def answer(self) -> str:
        return calls.final_answer(self.ending) if self.ending else ""

    def tool_calls(self) -> Iterator[tuple[Function | None, Call, str]]:
        """Yields every step but those of Finish, with the function that it names."""
        for call, reply in self.steps:
            if call.name != calls.FINISH:
                yield functions.find(self.task.functions, call.name), call, reply

    def recall(self) -> float:
        """The share of the relevant functions that had a valid call."""
        called = {f.name for f, call, _ in self.tool_calls() if f and f.is_valid(call)}
        relevant = self.task.relevant
        return len(called & relevant) / len(relevant) if relevant else 1.0

    def converted(self) -> dict[str, Any]:
        """Its entry in a "converted answers" file: a chain of nodes, each nested in the last."""
        nodes: list[tuple[str, Any]] = [("system", ""), ("user", "")]
        for step, (call, reply) in zip(self.episode.steps, self.steps, strict=True):
            if step.thought:
                nodes.append(("assistant", step.thought))
            reply = "" if _ends(call, reply) else reply
            nodes.append(("tool", {"name": call.name, "arguments": call.input, "response": reply}))
        chain: list[dict[str, Any]] = []
        for role, message in reversed(nodes):
            chain = [{"role": role, "message": message, "next": chain}]
        return {
            "query": self.task.query,
            "available_tools": [*(f.schema for f in self.task.functions), _FINISH_SCHEMA],
            "answer": {
                "method": "CoT@1",  # The benchmark's name for one chain with no backtracking.
                "total_steps": len(nodes),
                "final_answer": self.ending.input if self.ending else "",
                "answer_details": chain,
            },
        }


def proxies(attempts: Sequence[Attempt], cache: Cache) -> dict[str, float | None]:
    """What can be measured with no judge. None of it is SoPR."""
    made = [made for attempt in attempts for made in attempt.tool_calls()]
    sent = [
        (f, call.arguments, reply) for f, call, reply in made if f and call.arguments is not None
    ]
    return {
        "finish_rate": _mean(bool(attempt.answer) for attempt in attempts),
        "valid_call_rate": _mean(bool(f and f.is_valid(call)) for f, call, _ in made),
        "relevant_api_recall": _mean(attempt.recall() for attempt in attempts),
        "cache_hit_rate": _mean(cache.reply(f, given) is not None for f, given, _ in sent),
        "unanswered_call_rate": _mean(reply == text.UNANSWERED for _, _, reply in sent),
    }


def _ends(call: Call, reply: str) -> bool:
    return call.name == calls.FINISH and reply in (text.ANSWERED, text.GAVE_UP)


def _mean(values: Iterable[float]) -> float | None:
    values = list(values)
    return statistics.fmean(values) if values else None
