"""Facts and echoes of one-room games, boards and users' environments, against the true state."""

import json
import random
import re

import pytest

from comap_jax.envs import make_env
from comap_jax.envs.custom.environment import Custom
from comap_jax.envs.facts import REJECTED
from comap_jax.errors import UserError
from examples.switchboard import Switchboard
from tests.envs.agentgym_servers import AlfworldServer, ScienceWorldServer

NAME = r"[a-z]+ \d+"


@pytest.fixture(params=["household", "old grammar", "new grammar"])
def rooms(request, tmp_path):
    if request.param == "household":
        return request.getfixturevalue("household")
    env = request.getfixturevalue("alfworld")
    if request.param == "old grammar":
        return env
    for task in env.tasks("valid_seen")[::7]:
        request.getfixturevalue("copy_game")(task, request.getfixturevalue("regenerate"))
    return make_env("alfworld", data_dir=tmp_path)


def steps(env, games=20):
    """Yields each game just after an action: the expert's, a random one or an invalid one."""
    rng, tasks = random.Random(0), env.tasks("valid_seen")
    for task in rng.sample(tasks, min(games, len(tasks))):
        game = env.start(task)
        yield game, ""
        for _ in range(50):
            near = [a for a in game.admissible_actions() if not a.startswith(("go", "help"))]
            action = rng.choice([game.expert_action()] * 4 + [*rng.choices(near, k=3), "go to x 1"])
            game.step(action)
            yield game, action


def true_facts(game):
    """All that holds in the engine's state."""
    scene, held, near = game._scene, game._held, game._nearby()
    facts = {f"holding {held or 'nothing'}", *(f"at {r}" for r in near)}
    facts |= set() if near else {"at the door", "in the middle"}
    for r, inside in game._contents.items():
        facts |= {f"room has {r}", f"{r} {'closed' if game._is_closed(r) else 'open'}"}
        facts |= {f"{name} in {r}" for name in inside} or {f"{r} empty"}
    for name, item in scene.objects.items():
        facts |= {f"{inner} in {name}" for inner in item.inside} or {f"{name} empty"}
        facts |= {f"{name} ordinary", *([f"not holding {name}"] * (name != held))}
    facts |= {f"{name} {mark.replace('toggled', 'on')}" for name, mark in game._marks}
    facts |= {f"{name} taken from {r}" for name, r in game._taken}
    facts |= {f"{name} nearby" for name in game._lying_here()}
    facts |= {f"{held} treated with {r}" for r in near}
    return facts | {f"{name} treated with {held}" for name in game._lying_here()}


def test_every_reply_states_true_facts_about_all_that_it_names(rooms):
    for game, action in steps(rooms):
        text, facts = game.observation, rooms.facts(game.observation)
        assert facts == rooms.facts(rooms.condense(text))
        if rooms.is_rejection(text):
            assert facts == REJECTED
            continue
        assert facts and facts <= true_facts(game), (action, text)
        named = {name for name in re.findall(NAME, text) if not name.startswith("loc ")}
        assert named == set(re.findall(NAME, ", ".join(facts))), text
        r = " ".join(action.split()[-2:])
        if action.startswith(("go", "open")) and not game._is_closed(r):
            assert {f"{name} in {r}" for name in game._contents[r]} <= facts


def test_a_wrong_name_matches_no_fact_and_cut_text_states_nothing_new(rooms):
    rng = random.Random(0)
    for game, _ in steps(rooms, games=6):
        text, facts = game.observation, rooms.facts(game.observation)
        for form in text, rooms.condense(text):
            for end in re.finditer(r"\b(?= |[,.])", form):
                assert rooms.facts(form[: end.start()]) <= facts
        if names := re.findall(NAME, text):
            name = rng.choice(names)
            wrong = rooms.facts(re.sub(rf"\b{name}\b", "unicorn 9", text))
            assert wrong & facts == {fact for fact in facts if not re.search(rf"\b{name}\b", fact)}


def test_the_echo_is_true_of_an_action_that_works(rooms):
    echoed = set()
    for game, action in steps(rooms):
        if not rooms.is_rejection(game.observation):
            facts = rooms.facts(rooms.echo("", action))
            assert facts <= rooms.facts(game.observation), action
            if action.startswith(("take", "put", "move", "clean", "heat", "cool", "use", "close")):
                assert facts == rooms.facts(game.observation), action
            echoed |= {action.split()[0]} if facts else set()
    assert echoed >= {"go", "take", "close", "use", "clean", "heat", "cool"}
    assert rooms.echo("", "take {} from {}") == "take {} from {}"


def test_recorded_replies_of_the_official_engine_are_read(alfworld, shared_data):
    replays = (shared_data / "alfworld/planner_replays.jsonl").read_text().splitlines()
    pairs = [
        pair
        for row in map(json.loads, replays)
        for pair in zip(row["actions"], row["observations"], strict=True)
    ]
    prompts = json.loads((shared_data / "trajectories/react_alfworld_3prompts.json").read_text())
    pairs += re.findall(r"> (?!think)(.*)\n(?!>)(.+)", "".join(prompts.values()))
    for action, reply in pairs:
        facts = alfworld.facts(reply)
        assert facts and facts == alfworld.facts(alfworld.condense(reply)), reply
        assert facts == REJECTED or alfworld.facts(alfworld.echo("", action)) <= facts, reply


def test_a_models_order_articles_and_filler_do_not_matter(alfworld):
    facts = {"at desk 1", "mug 1 in desk 1", "pen 2 in desk 1"}
    for text in (
        "You arrive at loc 3. On the desk 1, you see a mug 1, and a pen 2.",
        "Observation: on desk 1 you see\nthe pen 2 and mug 1",
    ):
        assert alfworld.facts(text) == facts
    for text in "", "mug 1 desk 1", "You cannot pick up the mug 1.", "Your task is to: heat a mug.":
        assert not alfworld.facts(text)


def test_agentgyms_alfworld_reads_as_ours(copy_game, small_game, tmp_path):
    copy_game()
    ours = make_env("alfworld", data_dir=tmp_path)
    with AlfworldServer(ours, [small_game]) as server:
        env = make_env("agentgym", url=server.url, game="alfworld")
        reply = env.start(env.tasks("train")[0]).step("go to desk 1").observation
        assert env.facts(env.echo("", "go to desk 1")) == {"at desk 1"} < env.facts(reply)
        env.close()


@pytest.mark.parametrize(
    ("game", "action", "fact"),
    [("scienceworld", "go to kitchen", "agent in kitchen"), ("webshop", "search[mug]", "page 1")],
)
def test_agentgyms_other_games_read_as_ours(game, action, fact):
    with ScienceWorldServer() as unasked:
        env = make_env("agentgym", url=unasked.url, game=game)
        assert env.facts(env.echo("", action)) == {fact}
        env.close()


def test_a_board_states_where_each_thing_is():
    sokoban, lake = make_env("sokoban"), make_env("frozenlake")
    facts = {"wall at 1,1", "player at 1,2", "target at 1,2", "box at 2,1", "target at 2,1"}
    for text in "#S\n√_", "The board:\n\n# S\r\n√\t_\nDone.", "#S\n√":
        assert sokoban.facts(text) == facts
    assert sokoban.facts("#_\noops\n_P") == {"wall at 1,1", "player at 3,2"}
    assert lake.facts("_X\nG_") == {"hole at 1,2", "player at 1,2", "goal at 2,1"}


def test_the_new_facts_of_a_board_are_what_moved():
    env, rng = make_env("sokoban", size=8, boxes=2), random.Random(0)
    for task in env.tasks("train")[:10]:
        game = env.start(task)
        for _ in range(20):
            text, before = game.observation, game._board
            action = rng.choice([game.expert_action(), "Up", "Left"])
            new = env.facts(game.step(action).observation) - env.facts(text)
            after = game._board
            arrived = {"player": after.player & ~before.player, "box": after.boxes & ~before.boxes}
            cells = {thing: cell.bit_length() - 1 for thing, cell in arrived.items() if cell}
            moved = {f"{thing} at {at // 9},{at % 9}" for thing, at in cells.items()}
            assert new == moved
            assert env.echo(text, action) == text
            inside = env.condense(text)
            assert inside.split() == [row[1:-1] for row in text.split()[1:-1]]
            assert env.facts(inside[: rng.randrange(len(inside))]) <= env.facts(inside)
            assert env.facts(inside) == env.facts(text)


def users(**parts):
    return Custom("mine:Mine", type("Mine", (Switchboard,), parts)(), timeout=10)


@pytest.mark.parametrize("parts", [{}, {"facts": ["their own data"], "echo": True}])
def test_the_fallback_makes_a_fact_of_each_sentence_or_line(parts):
    env = users(is_rejection=lambda self, text: text.startswith("No"), **parts)
    facts = {"lamp is on", "it is -3.5 c", "you are in room a"}
    assert env.facts("The lamp is on. It is -3.5 C!\nYou are in room A") == facts
    assert env.facts("it is  -3.5 c\n\nyou are in the room A.  Lamp is ON.") == facts
    assert env.facts("No such lamp. Try again.") == REJECTED
    assert env.echo("All lamps are off.", "flip red") == "flip red"


def test_a_users_hooks_are_passed_through_and_checked():
    env = users(facts=lambda self, text: text.split(), echo=lambda self, text, action: text)
    assert (env.facts("a b"), env.echo("a b", "c")) == (frozenset("ab"), "a b")
    env = users(facts=lambda self, text: text, echo=lambda self, text, action: None)
    with pytest.raises(UserError, match=r"facts\(\) must be a list of strings, or a set"):
        env.facts("a b")
    with pytest.raises(UserError, match=r"echo\(\) must be a string"):
        env.echo("a b", "c")
