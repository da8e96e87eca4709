"""An agent may say anything. That is tidied once and for all, and is never an error."""

import contextlib
import dataclasses
import random
import re

import pytest

from comap_jax.envs import make_env
from comap_jax.envs.scienceworld import text as science
from comap_jax.envs.toolbench import text as tools
from comap_jax.envs.webshop import actions as shop
from tests import scripted
from tests.envs.toolbench.folders import TASK, save_queries
from tests.envs.webshop.shops import record, write_shop
from tests.mutations import ODD, mutated_text

WORDS = [
    *(
        "the ",
        " a.",
        "pick up ",
        "mug 1",
        "search[",
        "Click [",
        "Finish ",
        "```json",
        "<tool_call>",
    ),
    *('"return_type": ', '"final_answer": "', "Action Input:", "Action:", "\nThought:", "reset"),
]
ROOM = (
    "This room is called the kitchen. In it, you see: \n\tthe agent\n\ta fridge. The fridge door "
    "is closed. \n\ta table. On the table is: a cup (containing nothing).\nYou also see:\n"
)
LONG = 300_000
"""A pattern that backtracks takes many minutes on this many characters."""


def babble(rng, texts):
    if rng.random() < 0.25:
        return "".join(rng.choices([*ODD, *WORDS], k=rng.randrange(8)))
    return mutated_text(rng, rng.choice(texts), WORDS)


def fuzz(env, tasks, seed):
    """Plays one game, with a valid action after each arbitrary one. Returns the rejections."""
    rng, rejections = random.Random(seed), 0
    game = env.start(rng.choice(tasks))
    for _ in range(10):
        action = babble(rng, game.admissible_actions())
        command = env.command(action)
        assert env.command(command) == command, ascii(action)
        assert len(command.splitlines()) <= 1, ascii(action)
        for sent in action, command:
            twin = game.fork()
            outcome = twin.step(sent)
            assert 0 <= outcome.reward <= 1 and isinstance(env.condense(outcome.observation), str)
            rejections += env.rejects(game.observation, sent, outcome.observation)
        if not outcome.done:
            assert twin.expert_action()
        if game.step(rng.choice(game.admissible_actions())).done:
            game = env.start(rng.choice(tasks))
    return rejections


def fuzz_science(seed):
    rng = random.Random(seed)
    said = babble(rng, [ROOM, science.UNPARSED, "Focus on the 'red box'."])
    command = science.command(said)
    assert science.command(command) == command and len(command.splitlines()) <= 1, ascii(said)
    assert science.resets(command) == science.resets(said)
    assert (science.place(said) or "") in said
    assert science.is_rejection(said) == science.is_rejection(f" {said}")
    assert len(science.condense(said)) <= len(said)
    assert science.unordered(said) == science.unordered(said.replace(",", ";"))


def fuzz_reply(prompts, seed):
    rng, chat = random.Random(seed), prompts.chat
    said = babble(rng, ["Thought: Go on.\nAction: right", "Action:\n left\nwait", "walk"])
    tokens = list(chat.encode(said.encode(errors="replace").decode()[:60]))
    for _ in range(rng.choice([0, 0, 3])):
        tokens.insert(rng.randint(0, len(tokens)), rng.choice(chat.to_agent + chat.encode("中🙂")))
    reply, span = prompts.parse(tuple(tokens)), prompts.action_slice(tuple(tokens))
    assert reply.tokens == tuple(tokens) and "\n" not in reply.action
    if reply.action:
        assert 0 <= span.start < span.stop <= len(tokens), ascii(said)
        assert reply.action in prompts.env.command(chat.decode(reply.tokens[span])), ascii(said)


@pytest.fixture(params=["household", "alfworld", "webshop", "toolbench"])
def any_env(request, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    match request.param:
        case "household":
            yield request.getfixturevalue("household")
            return
        case "alfworld":
            request.getfixturevalue("copy_game")()
        case "webshop":
            write_shop(tmp_path, [record(n, options={"size": ["s", "x l"]}) for n in range(40)])
        case "toolbench":
            save_queries(tmp_path)
    with contextlib.closing(make_env(request.param, data_dir=tmp_path)) as env:
        yield env


def task_of(env, small_game):
    tasks = {"household": "train/0", "alfworld": small_game, "webshop": "0", "toolbench": TASK}
    return tasks[env.name]


def test_any_action_is_an_outcome(any_env, small_game):
    tasks = [task_of(any_env, small_game)]
    assert 0 < sum(fuzz(any_env, tasks, seed) for seed in range(30)) < 30 * 20


def test_a_long_run_of_one_sign_is_an_outcome(any_env, small_game):
    game = any_env.start(task_of(any_env, small_game))
    for action in f"search[{'_' * LONG}]", f"f(a={'`' * LONG}!":
        assert not game.step(any_env.command(action)).done


def test_scienceworld_reads_any_text():
    for seed in range(1000):
        fuzz_science(seed)


@pytest.mark.parametrize("thoughts", [False, True])
def test_any_tokens_are_a_reply_whose_slice_holds_the_action(thoughts):
    prompts = scripted.agent(**{"prompt.thoughts": thoughts}).prompts
    prompts = dataclasses.replace(prompts, env=scripted.Corridors())  # It only tidies spaces.
    for seed in range(300):
        fuzz_reply(prompts, seed)


def test_the_expert_reads_past_a_long_action(household):
    game = household.start("train/0")
    planned = game.expert_action()
    assert household.is_rejection(game.step("x" * LONG).observation)
    assert game.expert_action() == planned


def test_webshop_reads_actions_as_the_original_pattern_does_at_any_length():
    rng = random.Random(0)
    for _ in range(5000):
        action = "".join(rng.choices("[[]]aB \n\r", k=rng.randrange(10)))
        match = re.match(r"(.+)\[(.+)\]", action)
        assert shop.parse(action) == ((match[1], match[2].lower()) if match else ("", ""))
    assert shop.parse("search" + "[" * LONG) == ("", "")
    assert shop.parse("a[b]" + "[" * LONG) == ("a", "b")


@pytest.mark.parametrize("filler", [" ", ". On the x", " On the x", "This room is called the "])
def test_scienceworld_condenses_long_text(filler):
    text = "In your inventory" + filler * (LONG // len(filler)) + "!"
    assert science.condense(text).split() == text.replace(".", "").split()


def test_toolbench_leaves_what_only_looks_like_an_opening():
    text = "Request: Go.\nFunctions:\n" + "[" * 5000
    assert tools.condense(text) == text
