"""ProPlay's config keys."""

from comap_jax.core import Fraction, NonNegativeInt, PositiveInt, Section, UserError
from comap_jax.schema import HubIdOrFolder


class ProPlayConfig(Section):
    """The switches, similarity thresholds and token budgets of ProPlay's memory."""

    graph: bool = True  #: Induce procedures; else plans come from the task and the failures alone
    transitions: bool = True  #: Record which procedure follows which
    reliability: bool = True  #: Rate each transition for the task; else only its uses are shown
    batch: PositiveInt = 1  #: Tasks that are played between updates of the memory
    embedder: HubIdOrFolder = "Xenova/all-MiniLM-L6-v2"  #: A sentence model in ONNX, or `words`
    failure_similarity: Fraction = 0.75  #: Cosine of two tasks from which a failure is recalled
    merge_similarity: Fraction = 0.75  #: Cosine of two names from which procedures are merged
    plan_similarity: Fraction = 0.5  #: Cosine from which a plan's step counts as a known procedure
    library_tokens: PositiveInt = 2048  #: Most tokens of procedures in a prompt
    edge_tokens: PositiveInt = 512  #: Most tokens of transitions in a prompt
    failure_tokens: NonNegativeInt = 1024  #: Most tokens of recalled failures in a prompt
    success_tokens: NonNegativeInt = 2048  #: Most tokens of earlier episodes in an induction
    summary_tokens: PositiveInt = 384  #: Most tokens of one episode's summary
    plan_tokens: PositiveInt = 1024  #: Most tokens of a plan, with the reasons before it
    induction_tokens: PositiveInt = 3072  #: Most tokens of a revised library

    def __post_init__(self) -> None:
        for name in "failure_tokens", "success_tokens":
            if 0 < getattr(self, name) < self.summary_tokens:
                raise UserError(
                    f"proplay.{name} must be 0, or at least proplay.summary_tokens "
                    f"({self.summary_tokens})."
                )
