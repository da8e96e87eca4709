"""What a player must know about a game's text: how to read it and how to spell commands."""

import dataclasses
import re
from collections.abc import Mapping

from comap_jax.envs.rooms.facts import NAME, FactReader
from comap_jax.envs.rooms.scene import Goal, TaskType
from comap_jax.errors import UserError

_ARTICLES = {"a", "an", "the"}
_SYNONYMS = [
    (re.compile(pattern.replace("NAME", f"({NAME})")), spelling)
    for pattern, spelling in [
        ("(?:goto|go to|walk to|move to) NAME", "go to {}"),
        ("(?:take|pick up|grab|get) NAME (?:from|off|out of) NAME", "take {} from {}"),
        ("(?:put|place|move) NAME (?:in/on|in|on|into|onto|to) NAME", "{verb} {} {link} {}"),
        ("(?:toggle|turn on|switch on) NAME", "use {}"),
        ("(?:look at|inspect) NAME", "examine {}"),
        ("(?:clean|wash) NAME (?:with|using) NAME", "clean {} with {}"),
        ("(heat|cool|slice) NAME using NAME", "{} {} with {}"),
        ("look around", "look"),
    ]
]
_PREAMBLE = re.compile(rf"\A(?:-= .* =-\s*|You arrive at {NAME}\. )+")
_LIST_FILLER = re.compile(rf"(?:,(?: and)?(?: a)?| a)(?= {NAME})")


@dataclasses.dataclass(frozen=True)
class Language:
    """The conventions of one family of games."""

    put: tuple[str, str]
    """The verb and the preposition of the command that puts an object down."""
    rejection: str
    closed: str
    """How the view of a closed receptacle ends."""
    sentences: Mapping[TaskType, tuple[str, ...]]
    """The ways in which each type of task is stated, with the fields `target` and `place`."""
    appliances: Mapping[str, str]
    """The kind of receptacle that cleans, heats or cools, by verb."""
    facts: FactReader
    echoes: Mapping[str, str]
    """What a command's own words tell of its reply, with `{}` for each name in both."""

    def put_command(self, name: str, receptacle: str) -> str:
        """Spells the command that puts an object down."""
        verb, link = self.put
        return f"{verb} {name} {link} {receptacle}"

    def command(self, action: str) -> str:
        """Respells an action. One that matches no known command only has its form tidied."""
        words = [word for word in action.lower().split() if word not in _ARTICLES]
        while words and words[-1].rstrip(".") in {"", *_ARTICLES}:
            words.pop()
        text = " ".join(words).rstrip(".")
        for pattern, spelling in _SYNONYMS:
            if match := pattern.fullmatch(text):
                return spelling.format(*match.groups(), verb=self.put[0], link=self.put[1])
        return text

    def echo(self, action: str) -> str:
        """Returns the reply to an action that works, as far as the action tells it."""
        parts = re.split(rf"\b({NAME})", self.command(action))
        reply = self.echoes.get("{}".join(parts[::2]))
        return reply.format(*parts[1::2]) if reply and "{" not in action else action

    def read_goal(self, opening: str) -> Goal:
        """Understands the task sentence, which ends the first observation."""
        task = opening.rpartition(": ")[2]
        for task_type, sentences in self.sentences.items():
            for sentence in sentences:
                pattern = sentence.format(target=r"(?P<target>\w+)", place=r"(?P<place>\w+)")
                if match := re.fullmatch(pattern + r"\.", task):
                    return Goal(task_type, match["target"], match["place"])
        raise UserError(f"The expert does not understand the task {task!r}.")

    def instruction(self, extra_commands: tuple[str, ...] = ()) -> str:
        """Explains the game to a pretrained model."""
        commands = (
            "go to R",
            "open R",
            "close R",
            "take O from R",
            self.put_command("O", "R"),
            *(f"{verb} O with R (R is the {kind})" for verb, kind in self.appliances.items()),
            "use O (O is a lamp)",
            "examine R",
            "examine O",
            "look",
            "inventory",
            *extra_commands,
        )
        return (
            "You are doing a chore in a room, one command per turn. Below, O is an object and R a "
            "receptacle, each written with its number, such as mug 1 or shelf 2. The commands:\n"
            + "\n".join(commands)
            + "\nGo to a receptacle before you use it, and open it if it is closed. You can carry "
            f'one object at a time. A command that is not possible gets "{self.rejection}"'
        )


def condense(observation: str) -> str:
    """Drops the banner, the arrival sentence, and the articles and separators of lists."""
    return _LIST_FILLER.sub("", _PREAMBLE.sub("", observation))
