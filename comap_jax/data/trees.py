"""Token trees: many examples from one episode, with what they have in common computed once."""

from collections.abc import Sequence
from typing import NamedTuple

from comap_jax.data.tokens import Tokens, shared_length


class Example(NamedTuple):
    """After `history` and `prompt`, the model should give `target`.

    For the scalar head, `target` is one label, read at the prompt's last token.
    """

    term: str
    """The term of the loss that this counts towards."""
    history: Tokens
    prompt: Tokens
    target: Tokens
    weights: Sequence[float] | None = None
    """Of each target token within its term; 1 by default."""
    teacher_prompt: Tokens | None = None
    """What a teacher reads in place of `prompt`, on its way to the same target."""
    value: float = 0.0
    """A signed number for the loss, such as an advantage. Unlike a weight, it is not rescaled."""
    tags: Sequence[float] | None = None
    """For each target token a number for the loss, such as its log-probability when sampled."""

    @property
    def token_weights(self) -> Sequence[float]:
        return self.weights or (1.0,) * len(self.target)


StepExamples = Sequence[Example]
"""All that one decision step teaches."""


class Layout(NamedTuple):
    """Paths merged into a tree, depth first. Token `q` descends from `k` iff `k <= q < ends[k]`."""

    tokens: list[int]
    positions: list[int]
    ends: list[int]
    sources: list[list[int]]
    """For each path, the tokens that predict its targets."""


def lay_out(paths: Sequence[Tokens], targets: Sequence[int]) -> Layout:
    """Merges paths, of which the last `targets[i]` tokens each predict something.

    Sorted paths are the leaves of their tree in depth-first order, so each one only adds what it
    does not share with the one before. The last path goes first, which keeps an episode's trunk in
    one piece: attention can then skip the blocks that hold only other branches.
    """
    tokens: list[int] = []
    positions: list[int] = []
    ends: list[int] = []
    sources: list[list[int]] = [[] for _ in paths]
    ancestors: list[int] = []
    previous: Tokens = ()
    for i in sorted(
        range(len(paths)), key=lambda i: (-shared_length(paths[i], paths[-1]), paths[i])
    ):
        path, size = paths[i], len(tokens)
        shared = shared_length(previous, path)
        for k in ancestors[shared:]:
            ends[k] = size
        tokens += path[shared:]
        positions += range(shared, len(path))
        ends += [0] * (len(path) - shared)
        ancestors[shared:] = range(size, len(tokens))
        sources[i], previous = ancestors[len(path) - targets[i] :], path
    for k in ancestors:
        ends[k] = len(tokens)
    return Layout(tokens, positions, ends, sources)


class Tree(NamedTuple):
    """Examples, as the student reads them and as the teacher reads those that it has a part in."""

    examples: Sequence[Example]
    student: Layout
    teacher: Layout
    size: int
    """The room that it takes in a row."""


def longest_path(e: Example) -> int:
    """Room enough for the example alone."""
    return len(e.history) + max(len(e.prompt), len(e.teacher_prompt or ())) + len(e.target)


def grow(examples: Sequence[Example], row_length: int) -> list[Tree]:
    """Returns one tree, or several that repeat the trunk if it would not fit a row."""
    counts = [len(e.target) for e in examples]
    student = lay_out([e.history + e.prompt + e.target[:-1] for e in examples], counts)
    taught = [(e, e.teacher_prompt) for e in examples if e.teacher_prompt is not None]
    teacher = lay_out(
        [e.history + prompt + e.target[:-1] for e, prompt in taught],
        [len(e.target) for e, _ in taught],
    )
    size = max(len(student.tokens), len(teacher.tokens), sum(counts))
    if size <= row_length:
        return [Tree(examples, student, teacher, size)]
    if len(examples) == 1:
        raise ValueError(f"An example of {size} tokens does not fit a row of {row_length}.")
    half = len(examples) // 2
    return grow(examples[:half], row_length) + grow(examples[half:], row_length)
