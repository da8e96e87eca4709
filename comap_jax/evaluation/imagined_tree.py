"""A search's imagined steps, as an outline of text for the terminal and the report."""

from collections.abc import Iterator, Sequence

from comap_jax.errors import shortened
from comap_jax.types import Record

_STATE_CHARACTERS = 80


def outline(nodes: Sequence[Record]) -> str:
    """Returns a line for each step, below its parent. A star marks the plan that was followed."""

    def lines(parent: int | None, indent: str) -> Iterator[str]:
        for i, node in enumerate(nodes):
            if node["parent"] == parent:
                mark, state = "*" if node["planned"] else "-", node.get("imagined") or ""
                state = shortened(" / ".join(state.splitlines()), _STATE_CHARACTERS)
                yield f"{indent}{mark} {node['action']} ({_verdict(node)})  {state}".rstrip()
                yield from lines(i, indent + "  ")

    return "\n".join(lines(None, ""))


def _verdict(node: Record) -> str:
    ends = ("rejected", "rejected"), ("won", "wins"), ("done", "loses")
    return next((word for key, word in ends if node[key] > 0.5), f"value {node['value']:.2f}")
