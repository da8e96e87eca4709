"""Shows an episode on the terminal, step by step. No text is read as markup."""

import difflib
import re
from collections.abc import Callable

import rich.console
import rich.table
from rich.text import Text

from comap_jax.data.episodes import Step
from comap_jax.evaluation.browser import excerpt
from comap_jax.evaluation.imagined_tree import outline


class Screen:
    """`shown` gives an observation as the world model is meant to write it."""

    def __init__(self, shown: Callable[[str], str]) -> None:
        self._shown, self._console, self._steps = shown, rich.console.Console(), 0

    def say(self, text: str, style: str = "") -> None:
        self._console.print(Text(excerpt(text), style))

    def begin(self, title: str, opening: str, advice: str = "") -> None:
        self.say(title, "bold")
        self.say(f"\n{opening}\n")
        if advice:
            self.say(advice, "dim")

    def step(self, step: Step) -> None:
        self._steps += 1
        grid = rich.table.Table.grid(padding=(0, 2))
        grid.add_column(justify="right", width=3)
        grid.add_column(style="dim", width=9)
        grid.add_column(overflow="fold")
        for i, (label, text) in enumerate(self._lines(step).items()):
            grid.add_row("" if i else str(self._steps), label, text)
        self._console.print(grid, "")

    def end(self, success: bool, reward: float) -> None:
        outcome = "Won" if success else "Lost"
        self.say(f"{outcome} at step {self._steps}, with a reward of {reward:g}.", "bold")

    def _lines(self, step: Step) -> dict[str, Text]:
        texts = {
            **{k: x for k, x in step.info.items() if isinstance(x, str) and k != "expected"},
            "thought": step.thought,
            "draft": step.draft,
            "imagined": step.imagined,
            "tree": outline(step.info.get("tree", ())) or None,
            "refined": step.refined,
            "gate": _gate(step),
            "action": step.action,
            "expected": step.info.get("expected"),
            "observed": step.observation,
        }
        lines = {label: Text(excerpt(text)) for label, text in texts.items() if text is not None}
        lines["action"].stylize("bold yellow" if step.revised else "bold")
        label = "imagined" if step.draft in (None, step.action) else "expected"
        if label in lines:
            real = excerpt(self._shown(step.observation))
            lines[label], lines["observed"] = marked(lines[label].plain, real)
        return lines


def marked(imagined: str, real: str) -> tuple[Text, Text]:
    """Returns both texts, with the words that only one has underlined in red or green."""
    words = [list(re.finditer(r"\w+|\S", text)) for text in (imagined, real)]
    a, b = ([word[0] for word in side] for side in words)
    left, right = Text(imagined), Text(real)
    for change, i, j, k, m in difflib.SequenceMatcher(None, a, b, autojunk=False).get_opcodes():
        if change != "equal":
            for text, run, colour in (left, words[0][i:j], "red"), (right, words[1][k:m], "green"):
                if run:
                    text.stylize(f"underline {colour}", run[0].start(), run[-1].end())
    return left, right


def _gate(step: Step) -> str | None:
    if step.p is None:
        return None
    numbers = f"p = {step.p:.2f}" + ("" if step.q is None else f", q = {step.q:.2f}")
    return f"{numbers}: {'revises' if step.revised else 'keeps'} the draft"
