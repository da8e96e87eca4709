"""COMAP's branches. Each follows the episode's history, and is dropped once it is answered."""

from ml_collections import ConfigDict

from comap_jax.data.chat import Chat
from comap_jax.data.tokens import Tokens

_FORECAST = "Not done yet. That would probably lead to:\n"
_REFLECT = (
    "\nRepeat your command, unless it is invalid, useless or harmful: then give a better one."
)
_HINT = "The true result is:\n"
_RESTATE = "\nIn other words:\n"
_JUDGE_FIRST = "Not done yet. That would lead to:\n"
_JUDGE_OTHER = "\nAnother command is:\n"
_JUDGE_SECOND = "\nIt would lead to:\n"
_JUDGE = "\nDoes the other command get closer to the goal? Answer yes or no."
ANSWERS = "yes", "no"
PHRASES = (_FORECAST, _REFLECT, _HINT, _RESTATE, _JUDGE_FIRST, _JUDGE_OTHER, _JUDGE_SECOND, _JUDGE)
"""A tokenizer that is built from scratch makes one token of each."""


def imagine(chat: Chat, action: Tokens) -> Tokens:
    """The student world model sees the action, and writes the environment's next turn."""
    return action + chat.to_user


def imagine_with_hint(chat: Chat, action: Tokens, real: Tokens) -> Tokens:
    """The teacher is also shown the real next state."""
    return imagine(chat, action) + chat.encode(_HINT) + real + chat.encode(_RESTATE)


def reflect(chat: Chat, draft: Tokens, future: Tokens) -> Tokens:
    """The policy sees its draft and a next state, and answers with the refined action."""
    turn = chat.encode(_FORECAST) + future + chat.encode(_REFLECT)
    return draft + chat.to_user + turn + chat.to_agent


def judge(
    chat: Chat, draft: Tokens, outcome: Tokens, other: Tokens, other_outcome: Tokens
) -> Tokens:
    """The policy sees the real outcomes of two actions, and says if the second is better."""
    turn = chat.encode(_JUDGE_FIRST) + outcome + chat.encode(_JUDGE_OTHER) + other
    turn += chat.encode(_JUDGE_SECOND) + other_outcome + chat.encode(_JUDGE)
    return draft + chat.to_user + turn + chat.to_agent


def longest_branch(chat: Chat, config: ConfigDict) -> int:
    """Returns how much of the context must stay free after the history."""
    limits = config.prompt
    draft, refined = (0,) * limits.max_action_tokens, (0,) * limits.max_reflection_tokens
    either, state = max(draft, refined), (0,) * limits.max_observation_tokens
    branches = [
        imagine_with_hint(chat, either, state) + state,
        reflect(chat, draft, state) + either,
    ]
    if config.rounds.judge == "policy":
        answer = max(map(chat.encode, ANSWERS), key=len)
        branches.append(judge(chat, draft, state, either, state) + answer)
    return max(map(len, branches)) + 1
