"""Planning with a world knowledge model (arXiv 2405.14205).

A knowledge model writes advice for the task, which the agent reads, and a summary of each state,
which it does not. What the expert did next in states with similar summaries helps to pick the verb.
"""

from comap_jax.methods.wkm.retrieval import Index, mix
from comap_jax.methods.wkm.stages import Advised, Wkm
from comap_jax.methods.wkm.writing import (
    KNOWLEDGE,
    Knowledge,
    summarised,
    verb,
    write_by_model,
    write_by_rule,
)

__all__ = [
    "KNOWLEDGE",
    "Advised",
    "Index",
    "Knowledge",
    "Wkm",
    "mix",
    "summarised",
    "verb",
    "write_by_model",
    "write_by_rule",
]
