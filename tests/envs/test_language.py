"""Spelling commands and condensing observations."""

import random
import re

import pytest

from comap_jax.envs.alfworld.text import language
from comap_jax.envs.rooms.language import condense
from comap_jax.envs.rooms.scene import Goal, TaskType
from comap_jax.errors import UserError

OLD, NEW = language(("put", "in/on")), language(("move", "to"))


@pytest.mark.parametrize(
    "action",
    [
        "put spoon 1 in cabinet 2",
        "put spoon 1 on cabinet 2",
        "put spoon 1 in/on cabinet 2",
        "move spoon 1 to cabinet 2",
        " Place the  spoon 1 into the Cabinet 2.\n",
    ],
)
def test_every_put_form_becomes_the_data_s_own(action):
    assert OLD.command(action) == "put spoon 1 in/on cabinet 2"
    assert NEW.command(action) == "move spoon 1 to cabinet 2"


@pytest.mark.parametrize(
    ("action", "command"),
    [
        ("Pick up an apple 1 from the table 2.", "take apple 1 from table 2"),
        ("toggle desklamp 1", "use desklamp 1"),
        ("move to sofa 1", "go to sofa 1"),
        ("heat egg 1 using microwave 1", "heat egg 1 with microwave 1"),
        ("Look around.", "look"),
        # Nothing is guessed for these.
        ("pick up apple 1", "pick up apple 1"),
        ("put spoon in cabinet", "put spoon in cabinet"),
        ("put spoon 1 under bed 1", "put spoon 1 under bed 1"),
        ("task apple 1 from table 2", "task apple 1 from table 2"),
        ("go to desk 1 and open it", "go to desk 1 and open it"),
        ("{0} {verb}", "{0} {verb}"),
        (" . ", ""),
    ],
)
def test_command(action, command):
    assert OLD.command(action) == command


def test_command_is_idempotent_on_any_text():
    words = ["put", "move", "pick up", "to", "in", "from", "The", "a", "a.", ".", "mug 1", "bin 2."]
    rng = random.Random(0)
    for _ in range(5000):
        action = " ".join(rng.choices(words, k=rng.randrange(7)))
        for grammar in (OLD, NEW):
            assert grammar.command(grammar.command(action)) == grammar.command(action)


@pytest.mark.parametrize(
    ("observation", "condensed"),
    [
        (
            "You arrive at loc 3. On the desk 1, you see a cd 2, a cd 1, and a pen 1.",
            "On the desk 1, you see cd 2 cd 1 pen 1.",
        ),
        ("You arrive at safe 1. The safe 1 is closed.", "The safe 1 is closed."),
        (
            "-= Hello =-\n\nYou see a bed 1, and a desk 1.\n\nYour task is to: put a cd in desk.",
            "You see bed 1 desk 1.\n\nYour task is to: put a cd in desk.",
        ),
        ("You are facing the drawer 2, and drawer 1.", "You are facing the drawer 2 drawer 1."),
        ("The sofa 1 holds key 1, pen 2.", "The sofa 1 holds key 1 pen 2."),
        ("This is a hot and clean mug 1.", "This is a hot and clean mug 1."),
    ],
)
def test_condense(observation, condensed):
    assert condense(observation) == condensed


def test_real_text_keeps_its_names_and_real_actions_their_spelling(env, wander):
    names = re.compile(r"[a-z]+ \d+").findall
    for task in env.tasks("valid_seen")[::5]:
        game = env.start(task)
        for step in range(20):
            short = env.condense(game.observation)
            assert env.condense(short) == short
            assert names(short) == names(re.sub(r"You arrive at .*?\.", "", game.observation))
            assert all(env.command(action) == action for action in game.admissible_actions())
            wander(game, 1, seed=step)


def test_the_instruction_names_every_verb(env, wander):
    verbs = {line.split()[0] for line in env.instruction.splitlines()}
    for task in env.tasks("valid_seen")[::10]:
        assert {action.split()[0] for action, _ in wander(env.start(task), 30)} <= verbs


def test_reading_the_goal():
    goal = OLD.read_goal("You see a bed 1.\n\nYour task is to: put a hot mug in shelf.")
    assert goal == Goal(TaskType.HEAT, "mug", "shelf")
    with pytest.raises(UserError, match="tidy up"):
        OLD.read_goal("Your task is to: tidy up.")
