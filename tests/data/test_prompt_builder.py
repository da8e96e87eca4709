import random

import pytest

from comap_jax.data.episodes import Episode, Step
from comap_jax.errors import UserError
from tests import scripted


@pytest.mark.parametrize(
    ("reply", "action", "thought"),
    [
        ("go to desk 1", "go to desk 1", None),
        ("\n Go to the desk 1.\nand more", "go to desk 1", None),
        ("Thought: mugs sit on desks.\nAction: go to desk 1", "go to desk 1", "mugs sit on desks."),
        ("action:\nlook", "look", None),
        ("Thought: still thinking", "", "still thinking"),
        ("Action:", "", None),
        ("", "", None),
    ],
)
def test_parse(reply, action, thought):
    parsed = scripted.agent().prompts.parse(scripted.chat().encode(reply))
    assert (parsed.action, parsed.thought) == (action, thought)


@pytest.mark.parametrize(
    ("thoughts", "reply", "action"),
    [
        (False, "say by genre. action: die hard", "say by genre. action: die hard"),
        (False, "my action: none\n Action: look", "look"),
        (False, "Thought: so. Action: look", "look"),
        (True, "so. Action: look", "look"),
        (False, "Or é\nAction: jump\n</think>\n\nlook", "look"),
        (True, "**Thought:** an action: so.\n**Action:** `look`", "look"),
    ],
)
def test_without_thoughts_a_command_may_hold_the_mark(thoughts, reply, action):
    prompts = scripted.agent(**{"prompt.thoughts": thoughts}).prompts
    tokens = prompts.chat.encode(reply)
    assert prompts.parse(tokens).action == prompts.env.command(action)
    assert prompts.chat.decode(tokens[prompts.action_slice(tokens)]).strip() == action


@pytest.mark.parametrize("thoughts", [False, True])
@pytest.mark.parametrize("action", ["__init__", "**a**", "2 * 3"])
def test_a_command_that_is_written_is_read_back(thoughts, action):
    prompts = scripted.agent(**{"prompt.thoughts": thoughts}).prompts
    assert prompts.parse(prompts.encode_action(action).tokens).action == action


def test_a_prompt_may_ask_for_a_thought_of_its_own():
    tokens = scripted.chat().encode("It starts well. Action: look")
    parsed = scripted.agent().prompts.parse(tokens, reasoned=True)
    assert (parsed.action, parsed.thought) == ("look", "It starts well.")


def test_a_long_thought_is_cut_and_its_action_is_kept():
    prompts = scripted.agent(**{"prompt.thoughts": True}).prompts
    reply = prompts.encode_action("go to desk 1", thought="hmm " * 100)
    assert len(reply.tokens) < prompts.settings.max_action_tokens
    assert prompts.parse(reply.tokens).action == "go to desk 1"
    action = reply.tokens[prompts.action_slice(reply.tokens)]
    assert prompts.chat.decode(action).strip() == "go to desk 1"


def test_sampled_tokens_are_kept_and_not_encoded_again():
    prompts = scripted.agent().prompts
    letters = tuple(token for letter in "open" for token in prompts.chat.encode(letter))
    assert letters != prompts.chat.encode("open")
    steps = (Step("open", "A room.", tokens=letters), Step("look", "A room."))
    (first, reply, _), (second, _, _) = prompts.replay(Episode("t", False, 0, "Go.", steps))
    assert reply.tokens == letters
    assert second.tokens[len(first.tokens) :][:4] == letters


def test_a_full_history_keeps_the_task_and_its_newest_whole_turns():
    prompts, rng = scripted.agent().prompts, random.Random(0)
    chat = prompts.chat
    opening = history = prompts.start("Find a mug.")
    turns, restarts = [], 0
    for number in range(100):
        reply, observation = chat.encode(f"try {number}"), "x" * rng.randint(0, 200)
        turns.append(reply + chat.to_user + chat.encode(observation)[:64] + chat.to_agent)
        before, history = history, prompts.extend(history, reply, observation)
        restarts += history.tokens != before.tokens + turns[-1]
        assert history.tokens == opening.tokens + sum(turns[1 - len(history.turns) :], ())
        assert len(history.tokens) + prompts.reserve <= prompts.settings.context_length
    assert history.restarts == restarts > 3


def test_what_cannot_fit_is_refused_by_its_key():
    prompts = scripted.agent(**{"prompt.cut": False}).prompts
    with pytest.raises(UserError, match=r"prompt\.context_length"):
        prompts.start("x" * 600)
    with pytest.raises(UserError, match=r"prompt\.max_action_tokens"):
        prompts.encode_action("x" * 30)


def test_or_else_it_is_cut_to_fit():
    prompts = scripted.agent(**{"prompt.cut": True}).prompts
    history, reply = prompts.start("x" * 600), prompts.encode_action("x" * 30)
    assert len(reply.tokens) == prompts.settings.max_action_tokens - 1
    assert reply.action == "x" * 30
    for _ in range(3):
        history = prompts.extend(history, reply.tokens, "y" * 600)
        assert len(history.tokens) + prompts.reserve <= prompts.settings.context_length


def test_a_megabyte_is_cut_before_it_is_encoded_and_gives_the_same_tokens():
    prompts, text = scripted.agent().prompts, "On it you see a mug 1. " * 50_000
    assert prompts.encode_observation(text) == prompts.chat.encode(prompts.shown(text[:9000]))[:64]


def test_a_markov_history_is_that_of_an_episode_which_starts_there():
    prompts = scripted.agent(**{"prompt.markov": True}).prompts
    assert prompts.extend(prompts.start("cell 0"), (1, 2), "cell 1") == prompts.start("cell 1")


@pytest.mark.parametrize("shown", [True, False])
def test_the_instruction_can_be_left_out(shown):
    prompts = scripted.agent(**{"prompt.instruction": shown}).prompts
    text = prompts.chat.decode(prompts.start("cell 0").tokens)
    assert (prompts.env.instruction in text, "Reply with" in text) == (shown, True)


def test_an_agents_stored_reply_is_replayed_even_if_it_filled_the_limit():
    prompts = scripted.agent(**{"prompt.cut": False, "prompt.max_action_tokens": 3}).prompts
    ((_, reply, _),) = prompts.replay(Episode("t", False, 0, "cell 0", (Step("xyzw", "No."),)))
    assert (prompts.chat.decode(reply.tokens), reply.end) == ("xyz", ())
