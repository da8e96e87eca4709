"""ReAct (arXiv 2210.03629)."""

from comap_jax.core import FewShotMethod


class React(FewShotMethod):
    """After worked examples, a frozen policy thinks and acts, with no lookahead."""
