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
    parsed = scripted.agent().transcript.parse(scripted.chat().encode(reply))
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
    transcript = scripted.agent(**{"prompt.thoughts": thoughts}).transcript
    tokens = transcript.chat.encode(reply)
    assert transcript.parse(tokens).action == transcript.env.command(action)
    assert transcript.chat.decode(tokens[transcript.action_slice(tokens)]).strip() == action


@pytest.mark.parametrize("thoughts", [False, True])
@pytest.mark.parametrize("action", ["__init__", "**a**", "2 * 3"])
def test_a_command_that_is_written_is_read_back(thoughts, action):
    transcript = scripted.agent(**{"prompt.thoughts": thoughts}).transcript
    assert transcript.parse(transcript.encode_action(action).tokens).action == action


def test_a_prompt_may_ask_for_a_thought_of_its_own():
    tokens = scripted.chat().encode("It starts well. Action: look")
    parsed = scripted.agent().transcript.parse(tokens, reasoned=True)
    assert (parsed.action, parsed.thought) == ("look", "It starts well.")


def test_a_long_thought_is_cut_and_its_action_is_kept():
    transcript = scripted.agent(**{"prompt.thoughts": True}).transcript
    reply = transcript.encode_action("go to desk 1", thought="hmm " * 100)
    assert len(reply.tokens) < transcript.settings.max_action_tokens
    assert transcript.parse(reply.tokens).action == "go to desk 1"
    action = reply.tokens[transcript.action_slice(reply.tokens)]
    assert transcript.chat.decode(action).strip() == "go to desk 1"


def test_sampled_tokens_are_kept_and_not_encoded_again():
    transcript = scripted.agent().transcript
    letters = tuple(token for letter in "open" for token in transcript.chat.encode(letter))
    assert letters != transcript.chat.encode("open")
    steps = (Step("open", "A room.", tokens=letters), Step("look", "A room."))
    (first, reply, _), (second, _, _) = transcript.replay(Episode("t", False, 0, "Go.", steps))
    assert reply.tokens == letters
    assert second.tokens[len(first.tokens) :][:4] == letters


def test_a_full_history_keeps_the_task_and_its_newest_whole_turns():
    transcript, rng = scripted.agent().transcript, random.Random(0)
    chat = transcript.chat
    opening = history = transcript.start("Find a mug.")
    turns, restarts = [], 0
    for number in range(100):
        reply, observation = chat.encode(f"try {number}"), "x" * rng.randint(0, 200)
        turns.append(reply + chat.to_user + chat.encode(observation)[:64] + chat.to_agent)
        before, history = history, transcript.extend(history, reply, observation)
        restarts += history.tokens != before.tokens + turns[-1]
        assert history.tokens == opening.tokens + sum(turns[1 - len(history.turns) :], ())
        assert len(history.tokens) + transcript.reserve <= transcript.settings.context_length
    assert history.restarts == restarts > 3


def test_what_cannot_fit_is_refused_by_its_key():
    transcript = scripted.agent(**{"prompt.cut": False}).transcript
    with pytest.raises(UserError, match=r"prompt\.context_length"):
        transcript.start("x" * 600)
    with pytest.raises(UserError, match=r"prompt\.max_action_tokens"):
        transcript.encode_action("x" * 30)


def test_or_else_it_is_cut_to_fit():
    transcript = scripted.agent(**{"prompt.cut": True}).transcript
    history, reply = transcript.start("x" * 600), transcript.encode_action("x" * 30)
    assert len(reply.tokens) == transcript.settings.max_action_tokens - 1
    assert reply.action == "x" * 30
    for _ in range(3):
        history = transcript.extend(history, reply.tokens, "y" * 600)
        assert len(history.tokens) + transcript.reserve <= transcript.settings.context_length
