"""Facts and echoes, against the raw text's own punctuation and the simulator."""

import json
import random
import re

import pytest

from comap_jax.envs.facts import REJECTED
from comap_jax.envs.scienceworld import text
from comap_jax.envs.scienceworld.facts import echo, facts

THINGS = {  # As the simulator lists each, with the things in it, and its other facts.
    "an orange": (["orange"], []),
    "a orange wire": (["orange wire"], []),
    "a substance called wood": (["wood"], []),
    "a wood cup (containing red paint)": (["wood cup", "red paint"], ["wood cup not empty"]),
    "a paint cupboard. The paint cupboard door is closed. ": (["paint cupboard"], []),
    "a seed jar (containing nothing)": (["seed jar"], []),
    "a blue jay egg": (["blue jay egg"], []),
    "a red light bulb, which is on": (["red light bulb"], ["red light bulb on"]),
    "a switch, which is off": (["switch"], []),
    "a sink, which is turned on. In the sink is: nothing.": (["sink"], ["sink on"]),
    "unknown substance B": (["unknown substance b"], []),
    "a freezer. The freezer door is open. In the freezer is: solid apple juice.": (
        ["freezer", "solid apple juice"],
        ["freezer open", "freezer not empty"],
    ),
    "a thermometer, currently reading a temperature of -4 degrees celsius": (
        ["thermometer"],
        ["thermometer -4 degrees celsius"],
    ),
    "a flower pot 2 (containing a pea plant in the adult stage with a tall height, soil)": (
        ["flower pot 2", "pea plant", "soil"],
        ["flower pot 2 not empty", "pea plant adult stage", "pea plant tall height"],
    ),
    "an inclined plane with a tin surface, with: a brick approximately 5% down the plane": (
        ["inclined plane with tin surface", "brick"],
        ["inclined plane with tin surface not empty", "brick 5% down"],
    ),
}


def test_a_rooms_facts_do_not_depend_on_order_or_form():
    rng = random.Random(0)
    for _ in range(300):
        lines = rng.sample([*THINGS], rng.randint(1, len(THINGS)))
        room = (
            "Your task is to move a thing to the red box in the kitchen.\n\n"
            "This room is called the art studio. In it, you see: \n\tthe agent\n"
            + "".join(f"\t{line}\n" for line in lines)
            + "You also see:\n\tA door to the hallway (that is closed)\n"
            "\tA door to the outside (that is open)"
        )
        expected = {"agent in art studio", "door to hallway closed"}
        for names, others in map(THINGS.get, lines):
            expected |= {*(f"{name} in art studio" for name in names), *others}
        assert facts(room) == facts(text.condense(room)) == expected
        ends = [end.start() for end in re.finditer("\n", room)]
        assert facts(room[: rng.choice(ends)]) <= expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("You teleport to the living room.", {"agent in living room"}),
        ("You move the metal pot to the inventory.", {"metal pot in inventory"}),
        ("In your inventory, you see:\n\ta metal pot", {"metal pot in inventory"}),
        ("The stove is now activated.", {"stove on"}),
        ("a jug (containing a substance called water)", {"jug", "jug not empty", "water in jug"}),
        ("anode on battery is now connected to terminal 1 on red wire",
         {"battery anode to red wire terminal 1"}),
        ("You focus on the ice.", {"you focus on ice"}),
        ("The door is already open.", REJECTED),
        ("Your task is to boil water. First, focus on the substance.", set()),
    ],
)  # fmt: skip
def test_replies_state_their_facts(reply, expected):
    assert facts(reply) == facts(text.condense(reply)) == expected


def test_etos_demonstration_is_read_and_echoed(shared_data):
    (turns,) = json.loads((shared_data / "trajectories/eto_sciworld_icl.json").read_text())
    echoed = []
    for said, told in zip(turns[1::2], turns[2::2], strict=False):
        action, reply = said["content"].partition("Action: ")[2], told["content"][13:]
        assert facts(reply) and facts(reply) == facts(text.condense(reply))
        echoed += [action] if facts(echo(action)) & facts(reply) else []
    assert echoed == ["teleport to art studio"]


def punctuated_names(room):
    """The things of a raw room, told apart by its own tabs, commas and brackets."""
    things = room.partition("see:")[2].partition("You also see")[0]
    asides = (
        r" in the \w+ stage|, currently reading [\w -]+|, which is [\w ]+|\(containing"
        r"|(On|In) the [\w ]+ (is|you see):|The [\w ]+ door is \w+"
    )
    parts = re.split(r"[\n,.)]", re.sub(asides, ",", things).lower())
    names = {re.sub(r"^(a substance called|an?|the) ", "", part.strip()) for part in parts}
    return names - {"", "nothing", "air"}


@pytest.mark.slow
def test_the_simulators_rooms_are_read_as_their_punctuation_has_it(env):
    game = env.start("power-component/1")
    for place in "workshop", "kitchen", "outside", "art studio", "greenhouse", "foundry":
        action, before = f"teleport to {place}", game.observation
        assert env.facts(game.step(action).observation) == env.facts(env.echo(before, action))
        room = game.step("look around").observation
        found = env.facts(env.condense(room))
        assert found == env.facts(room)
        names = {f.removesuffix(f" in {place}") for f in found if f.endswith(f" in {place}")}
        assert names == punctuated_names(room)
