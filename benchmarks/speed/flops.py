"""The arithmetic that an update needs. Padding and recomputation do not count."""

import math
from collections.abc import Sequence

from comap_jax.data.trees import Layout, StepExamples, grow
from comap_jax.model import huggingface
from comap_jax.model.architecture import Architecture

_UNSPLIT = 2**30


def training_work(arch: Architecture, rank: int, steps: Sequence[StepExamples]) -> tuple[int, int]:
    """Operations and tokens of one episode's steps. A frozen matrix needs no gradient."""
    shapes = [t.shape for t in huggingface.tensors(arch).values() if t.path.endswith("kernel")]
    frozen, adapters = 2 * sum(map(math.prod, shapes)), 2 * rank * sum(map(sum, shapes))
    per_pair = 4 * arch.layers * arch.heads * arch.head_width
    per_target = 2 * arch.width * arch.vocab_size

    def cost(layout: Layout, frozen_passes: int, trained_passes: int) -> int:
        tokens, pairs = len(layout.tokens), sum(layout.positions) + len(layout.tokens)
        targets = len({token for sources in layout.sources for token in sources})
        fixed = tokens * frozen + targets * per_target
        return frozen_passes * fixed + trained_passes * (tokens * adapters + pairs * per_pair)

    (tree,) = grow([example for step in steps for example in step], _UNSPLIT)
    tokens = len(tree.student.tokens) + len(tree.teacher.tokens)
    return cost(tree.student, 2, 3) + cost(tree.teacher, 1, 1), tokens
