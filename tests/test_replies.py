"""Replies as models and servers send them."""

import json
import random

import pytest

from comap_jax import replies

FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"
ANALYSIS = "<|channel|>analysis<|message|>"
ACT = '{"name": "act", "arguments": {"command": "look"}}'
COMMANDS = [
    *("look", "0", "go to desk 1", "click[< prev]", "click[*new* 2_pack]", "pour cup in pot"),
    *("search[live action: the movie]", "search[best. Action: figure]", "search[a </think> b]"),
    *("2 * 3 * 4", "*", "**", "rm *.py", "select * from t_1", "press __red__", "a_b_c", ">", "-1"),
    *("echo `date`", "**a** or **b**", "`a` `b`", "type <think>", "action", "analysis of soil"),
    *('{"action": "pass"}', '{"name": "get_user", "arguments": {"id": "7"}}', "type {"),
    'find_for_films {"action": "list"}',
    'Finish {"final_answer": "**Action:** `Heat`. Action: <action>x</action> </think> a_b_"}',
    'Finish {"return_type": "give_answer", "final_answer": "So. Action: </think> cut of',
    'find {\n  "a": {"b": "}"}\n}',
    "find({\n  'a': 1\n})",
    'find\nAction Input: {\n  "a": 1\n}',
]


def call(name, arguments):
    return {"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize("thoughts", [False, True])
@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_comes_through_unchanged(command, thoughts):
    for before in "", "Action: ", "Thought: So.\nAction: ", "So.\n</think>\n\n":
        parsed = replies.parse(text := before + command, thoughts)
        assert parsed.action == text[slice(*parsed.span)] == command


@pytest.mark.parametrize("command", ["__init__", "*a*", "_x_", "* b", "- b"])
def test_a_bare_command_may_look_like_emphasis_and_code_quotes_any(command):
    for text in command, f"Action: `{command}`":
        assert replies.parse(text).action == command


@pytest.mark.parametrize(
    "text",
    [
        *("<think>\nSo.\n</think>\n\nlook", "So.</think>look", "<thinking>So.</thinking> look"),
        *("<seed:think>So.</seed:think>look", "[THINK]So.[/THINK]look", "◁think▷So.◁/think▷look"),
        *(f"{ANALYSIS}So.{FINAL}look<|return|>", "analysisSo.assistantfinallook"),
        *("<|channel>thought\nSo.<channel|>look", "<think></think><think>So.</think>look"),
        *("look\n<think>So.", "look <think>So.</think>", "<think>So.</think>look\n</think>"),
    ],
)
def test_reasoning_is_told_from_the_answer(text):
    assert replies.read(text) == ("So.", "look", ())
    assert replies.parse(text)[:3] == ("So.", "", "look")
    assert text[replies.answer_start(text) :].startswith("look")


@pytest.mark.parametrize(
    "text",
    [
        *("<think>Or\nAction: jump", f"{ANALYSIS}Or\nAction: jump", "Or\nAction: jump\n</think>"),
        *("Thought: I need an action: maybe", "**Thought:** hm", "Thought 2: hm", "Action:", ""),
    ],
)
def test_a_reply_that_ends_in_its_thought_has_no_action(text):
    assert replies.parse(text, thoughts=True).action == ""


def test_a_cut_thought_after_a_sentence_is_not_played():
    assert "jump" not in replies.parse("Okay. <think>Or\nAction: jump", thoughts=True).action


@pytest.mark.parametrize("thoughts", [False, True])
@pytest.mark.parametrize("thought", ["Thought: ", "**Thought:** ", "Thought 3: ", "### Thought\n"])
@pytest.mark.parametrize(
    "action",
    [
        *("**Action:** look", "**Action**: look", "**Action: look**", "*Action:* look"),
        *("Action: **look**", "Action: *look*", "Action: __look__", "Action: **`look`**."),
        *("Action: `look`", "Action: `look` to see more", "Action: ```look```", "Action:\n- look"),
        *("Action:\n```\nlook\n```", "Action: ```text\r\nlook\r\n```", "Action: **look** (to see)"),
        *("### Action\nlook", "## Action:\n\n> look", "**Action**\nlook", "- **Action:** look"),
        *(
            "Action 3: look",
            "**Action 12:** look",
            "ACTION: look",
            "action: look",
            "```\nlook\n```",
        ),
        *("Next action: look", "<action>look</action>", "<action>\nlook\n</action>", "`look`"),
        *("<action>look", "Action: <action>look</action>", "<answer>look</answer>"),
        "Action: look\nObservation: A room.\nThought: On.\nAction: jump",
        'Action: act\nAction Input: {"command": "look"}',
        f"<tool_call>\n{ACT}\n</tool_call>",
        "<tool_call>\n<function=act>\n<parameter=command>\nlook\n</parameter>\n</function>",
    ],
)
def test_forms_of_an_action(action, thought, thoughts):
    said = "I must pick an action: <action>jump</action> is poor."
    parsed = replies.parse(text := f"{thought}{said}\n{action}", thoughts)
    assert (parsed.thought, parsed.action, parsed.marked) == (said, "look", True)
    assert "look" in text[slice(*parsed.span)]


@pytest.mark.parametrize(
    "text",
    [
        *("**look**", "`look`", "```\nlook\n```", "```look\n```", "> look", "look\nIt shows more."),
        *("I will:\n\n**look**", "I go on. **Action:** look", "I go on. <action>look</action>"),
        *("Thought: Which action: this? Action: look", "Thought: An\naction: so.\nAction: look"),
        *(ACT, '```json\n{\n "thought": "So.",\n "action": "look"\n}\n```'),
        f"{ANALYSIS}So.<|end|><|start|>assistant<|channel|>commentary to=functions.act "
        '<|constrain|>json<|message|>{"command": "look"}<|call|>',
    ],
)
def test_forms_of_a_whole_reply(text):
    assert replies.parse(text).action == "look"


@pytest.mark.parametrize(
    "text",
    [
        '**Action:** `f_for_t`\n**Action Input:**\n```json\n{\n "action": "*a*"\n}\n```',
        'Action: `f_for_t` {"action": "*a*"}',
        '**f_for_t {"action": "*a*"}**',
        '<tool_call>{"name": "f_for_t", "arguments": {"action": "*a*"}}</tool_call>',
        {"content": None, "tool_calls": [call("f_for_t", '{"action":"*a*"}')]},
    ],
)
def test_a_function_keeps_its_name_and_arguments(text):
    assert replies.parse(text).action == 'f_for_t {"action": "*a*"}'


def test_a_bold_name_may_start_with_an_underscore():
    assert replies.parse("Action: **_f_for_t {}**").action == "_f_for_t {}"


@pytest.mark.parametrize(
    "message",
    [
        {"content": "look", "reasoning_content": "So.", "reasoning": "So."},
        {"content": "\n\nlook", "reasoning": "So.", "tool_calls": []},
        {"content": "look", "reasoning_details": [{"type": "reasoning.text", "text": "So."}]},
        {"content": [{"type": "thinking", "thinking": "So."}, {"type": "text", "text": "look"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "So."}]}, "look"]},
        {"content": [{"text": "So.", "thought": True}, {"text": "lo"}, {"text": "ok"}]},
        {"content": [{"text": "<think>So."}, {"text": "</think>Thought: x"}, "Action: look"]},
        {"content": "<think>So.</think>", "tool_calls": [call("act", '{"command": "look"}')]},
        {"content": "So.</think>Action: jump", "tool_calls": [call("step", {"text": "look"})]},
        {"thinking": "So.", "function_call": {"name": "look", "arguments": "{}"}},
        {"thinking": "So.", "content": [{"type": "tool_use", "name": "look", "input": {}}]},
    ],
)
def test_forms_of_a_message(message):
    parsed = replies.parse(message)
    assert (parsed.reasoning, parsed.action) == ("So.", "look")


def test_text_beside_tool_calls_is_the_thought():
    calls = [call("act", json.dumps({"action": action})) for action in ("look", "jump")]
    message = {"content": "I go on.", "tool_calls": calls}
    assert replies.read(message) == ("", "I go on.", ("look", "jump"))
    assert replies.parse(message)[:3] == ("", "I go on.", "look")


@pytest.mark.parametrize(
    "message", [{"content": 3}, {"content": [{"type": "image_url"}]}, {"tool_calls": [{"id": 1}]}]
)
def test_what_is_not_text_is_refused(message):
    with pytest.raises(replies.BadMessage):
        replies.read(message)


PIECES = [
    *("<think>", "</think>", "<action>", "</action>", "<tool_call>", "Action:", "Thought:", "**"),
    *("`", "```", "_", '{"', '"', '\\"', "}", "a[", "]", "\n", " ", ".", ":", "a", "# ", "*a"),
]


def test_any_text_is_read():
    rng = random.Random(0)
    for _ in range(3000):
        text = "".join(rng.choices(PIECES, k=rng.randint(0, 12)))
        parsed = replies.parse(text, rng.random() < 0.5)
        start, stop = parsed.span
        assert 0 <= start <= stop <= len(text) and (start < stop or not parsed.action)


@pytest.mark.parametrize("before", ["", "Action: **a", "Thought: `a."])
def test_a_long_repetition_is_read(before):
    """With quadratic work, each of these would take minutes."""
    for piece in PIECES:
        text = before + piece * (50_000 // len(piece))
        assert len(replies.parse(text, thoughts=True).action) <= len(text)
