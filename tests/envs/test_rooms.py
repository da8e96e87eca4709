"""The engine's rules and the expert's choices, in a room small enough to follow by eye."""

import dataclasses

import pytest

from comap_jax.envs.household.text import LANGUAGE, RULES
from comap_jax.envs.rooms.engine import RoomGame
from comap_jax.envs.rooms.expert import Knowledge
from comap_jax.envs.rooms.priors import Priors
from comap_jax.envs.rooms.scene import Goal, Item, Receptacle, Scene, TaskType

ANYTHING = frozenset({"egg", "pen"})
EGG = Item("egg", frozenset({"pickupable", "cleanable", "heatable", "coolable"}))
RECEPTACLES = {
    "drawer 1": Receptacle("drawer", "corner", True, ANYTHING),
    "drawer 2": Receptacle("drawer", "corner", True, ANYTHING),
    "fridge 1": Receptacle("fridge", "north", True, frozenset({"egg"})),
    "oven 1": Receptacle("oven", "east", True, frozenset({"egg"})),
    "sink 1": Receptacle("sink", "south", False, frozenset({"egg"})),
    "table 1": Receptacle("table", "west", False, ANYTHING),
}


def scene(task_type=TaskType.PLACE, place="sink", eggs=("table 1", "table 1"), pen="table 1"):
    places = {"egg 1": eggs[0], "egg 2": eggs[1], "lamp 1": "table 1", "pen 1": pen}
    return Scene(
        task=LANGUAGE.sentences[task_type][0].format(target="egg", place=place) + ".",
        goal=Goal(task_type, "egg", place),
        objects={
            "egg 1": EGG,
            "egg 2": EGG,
            "lamp 1": Item("lamp", frozenset({"toggleable"})),
            "pen 1": Item("pen", frozenset({"pickupable"})),
        },
        receptacles=RECEPTACLES,
        contents={name: tuple(o for o in places if places[o] == name) for name in RECEPTACLES},
        lying={},
        start="door",
    )


def start(room, *actions):
    """The expert expects eggs on tables, and knows nothing else."""
    game = RoomGame(room, RULES, Knowledge(LANGUAGE, Priors(lambda: [scene()])))
    for action in actions:
        assert game.step(action).observation != LANGUAGE.rejection, action
    return game


FETCH = ("go to table 1", "take egg 1 from table 1")
DELIVER = ("go to sink 1", "move egg 1 to sink 1")


@pytest.mark.parametrize(
    ("before", "action"),
    [
        ((), "take egg 1 from table 1"),
        (("go to table 1",), "go to table 1"),
        (("go to table 1",), "open table 1"),
        (("go to table 1",), "take lamp 1 from table 1"),
        (("go to table 1",), "use pen 1"),
        (("go to table 1",), "examine egg 1"),
        (("go to drawer 1",), "go to drawer 2"),
        (("go to drawer 1",), "close drawer 1"),
        (FETCH, "take egg 2 from table 1"),
        (FETCH, "put egg 1 in/on table 1"),
        (FETCH, "heat egg 1 with table 1"),
        (FETCH, "heat egg 1 with oven 1"),
        ((*FETCH, "go to oven 1"), "move egg 1 to oven 1"),
        (("go to table 1", "take pen 1 from table 1", "go to sink 1"), "move pen 1 to sink 1"),
        (("go to table 1", "take pen 1 from table 1", "go to sink 1"), "clean pen 1 with sink 1"),
    ],
)
def test_rejected(before, action):
    assert start(scene(), *before).step(action).observation == LANGUAGE.rejection


def test_cooling_undoes_heating():
    game = start(scene(TaskType.HEAT), *FETCH, "go to oven 1", "heat egg 1 with oven 1")
    chilled = game.fork()
    assert [game.step(action).success for action in DELIVER] == [False, True]
    for action in ("go to fridge 1", "cool egg 1 with fridge 1", *DELIVER):
        assert not chilled.step(action).success


def test_two_objects_must_share_a_receptacle():
    game = start(scene(TaskType.PLACE_TWO, "drawer", eggs=("table 1", "drawer 2")), *FETCH)
    for action in ("go to drawer 1", "open drawer 1", "open drawer 2"):
        game.step(action)
    assert not game.fork().step("move egg 1 to drawer 1").success
    assert game.expert_action() == "move egg 1 to drawer 2"
    assert game.step("move egg 1 to drawer 2").success


def test_an_object_in_two_places_is_taken_from_one_and_counts_once():
    room = scene(TaskType.PLACE_TWO, eggs=("table 1", "oven 1"))
    room = dataclasses.replace(room, contents={**room.contents, "sink 1": ("egg 1",)})
    game = start(room, *FETCH, "go to sink 1")
    assert game.observation == "The sink 1 holds egg 1."
    assert not game.step("move egg 1 to sink 1").success


def test_slicing_needs_a_knife_and_an_object_on_this_spot():
    room = scene()
    objects = {**room.objects, "egg 1": Item("egg", frozenset({"sliceable"}))}
    room = dataclasses.replace(room, objects=objects, lying={"west": ("egg 1", "egg 2")})
    rules = dataclasses.replace(RULES, tools={**RULES.tools, "slice": ("pen",)})
    game = RoomGame(room, rules, Knowledge(LANGUAGE, Priors(list)))
    possible = []
    for action in ("go to table 1", "take pen 1 from table 1", "go to sink 1"):
        game.step(action)
        possible.append([text for text in game.admissible_actions() if text.startswith("slice")])
    assert possible == [[], ["slice egg 1 with pen 1"], []]


def test_a_lit_lamp_wins_only_while_it_is_near():
    room = scene(TaskType.LIGHT, "lamp", eggs=("sink 1", "sink 1"))
    game = start(room, "go to table 1", "use lamp 1", "go to sink 1")
    actions = ("take egg 1 from sink 1", "go to table 1", "go to sink 1")
    assert [game.step(action).reward for action in actions] == [0.0, 1.0, 0.0]


def test_the_expert_searches_by_prior_then_by_number(solve):
    assert solve(start(scene(TaskType.COOL, eggs=("drawer 2", "drawer 2")))) == [
        "go to table 1",
        "go to drawer 1",
        "open drawer 1",
        "go to drawer 2",  # Rejected, which shows that the drawers share a spot.
        "examine drawer 2",
        "open drawer 2",
        "take egg 1 from drawer 2",
        "go to fridge 1",
        "cool egg 1 with fridge 1",
        *DELIVER,
    ]


def test_the_expert_puts_a_wrong_object_back(solve):
    game = start(scene(), "go to table 1", "take pen 1 from table 1", "go to oven 1")
    assert solve(game) == ["go to table 1", "move pen 1 to table 1", FETCH[1], *DELIVER]


def test_the_expert_tries_elsewhere_when_a_receptacle_refuses(solve):
    game = start(scene(pen="sink 1"), "go to sink 1", "take pen 1 from sink 1")
    assert solve(game)[:3] == ["move pen 1 to sink 1", "go to table 1", "move pen 1 to table 1"]


def test_the_expert_remembers_where_the_target_was_moved(solve):
    room = scene(eggs=("table 1", "drawer 2"))
    hide = ("go to oven 1", "open oven 1", "move egg 1 to oven 1", "close oven 1", "go to sink 1")
    game = start(room, *FETCH, *hide)
    assert solve(game) == ["go to oven 1", "open oven 1", "take egg 1 from oven 1", *DELIVER]


@pytest.mark.parametrize("hidden", ["drawer 2", "fridge 1", "oven 1"])
def test_the_expert_is_blind_to_what_it_has_not_seen(hidden):
    """Two rooms differ in where the eggs are, and in their true goal, but read the same."""
    one = scene(eggs=("sink 1", "sink 1"), place="table")
    other = dataclasses.replace(scene(TaskType.HEAT, eggs=(hidden, hidden)), task=one.task)
    games, steps = [start(one), start(other)], 0
    while games[0].observation == games[1].observation:
        (action,) = {game.expert_action() for game in games}
        for game in games:
            game.step(action)
        steps += 1
    assert steps >= 6
    assert action == f"open {hidden}"
