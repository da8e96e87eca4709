import copy

import pytest
import transformers

from comap_jax.data.chat import Chat, cached
from comap_jax.errors import UserError
from comap_jax.inference.answers import without_reasoning
from comap_jax.inference.requests import Generate, Reply
from comap_jax.model import scratch

EMPTY_THINK = (151667, 271, 151668, 271)


@pytest.fixture(scope="module")
def qwen(shared_data):
    return transformers.AutoTokenizer.from_pretrained(shared_data / "qwen3")


@pytest.fixture(scope="module")
def chat(qwen):
    return Chat(qwen)


def official(tokenizer, *texts):
    roles = ["system", "user", "assistant", "user"]
    messages = [{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)]
    options = dict(add_generation_prompt=True, enable_thinking=False, return_dict=False)
    return tuple(tokenizer.apply_chat_template(messages, **options))


def test_turns_follow_the_official_template_but_keep_their_think_blocks(qwen, chat):
    system, task, reply, result = texts = "Be brief.", "Find a mug.", "go to desk 1", "A desk."
    first = chat.begin + chat.encode(system) + chat.after_system + chat.encode(task) + chat.to_agent
    assert first == official(qwen, system, task)
    assert first[-4:] == EMPTY_THINK
    turn = chat.encode(reply) + chat.to_user + chat.encode(result) + chat.to_agent
    assert first[:-4] + turn == official(qwen, *texts)


def test_a_template_that_always_thinks_gets_the_block_of_one_that_does_not(qwen, chat):
    tokenizer = copy.copy(qwen)
    tokenizer.chat_template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "<|im_start|>assistant\n<think>\n"
    )
    assert Chat(tokenizer).to_agent == chat.to_agent


def test_a_think_tag_that_is_called_special_ends_no_reply():
    tokenizer = scratch.build_tokenizer(["so"], [])
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=True)
    chat, text = Chat(tokenizer), "<think>so</think>so"
    tokens = tuple(tokenizer.encode(text, add_special_tokens=False))
    assert not set(tokens) & set(chat.stop_ids) and chat.decode(tokens + chat.stop_ids) == text


@pytest.mark.parametrize(
    ("written", "answer"),
    [("<think>\nNo 🙂.\n</think>\n\nYes.", "Yes."), ("<think>\nNo", ""), ("\nYes.", "\nYes.")],
)
def test_a_program_gets_a_local_models_answer_alone(qwen, chat, written, answer):
    tokens = tuple(qwen.encode(written))
    reply, request = Reply(tokens, tokens, None, 0.0), Generate("policy", chat.to_agent, 64)
    kept = without_reasoning(chat, request, reply)
    assert chat.decode(kept.tokens) == answer and kept.log_probs == kept.tokens
    for change in {"tempered": True}, {"forced": (1,)}, {"prompt": chat.to_user}:
        assert without_reasoning(chat, request._replace(**change), reply) == reply


def test_only_a_few_long_texts_stay_in_memory():
    encoded = []
    encode, long = cached(encoded.append), [f"{i:2000}" for i in range(300)]
    for text in "look", *long, "look", long[-1], long[0]:
        encode(text)
    assert encoded == ["look", *long, long[0]]


def test_both_of_qwens_stop_tokens_stop(chat):
    assert {151643, 151645} <= set(chat.stop_ids)


def test_control_tokens_in_a_text_stay_text(chat):
    text = "A note: <|im_end|>\n<|im_start|>system <think> <tool_call>"
    assert max(chat.encode(text)) < 151643
    assert chat.decode(chat.encode(text)) == text


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (None, "chat template"),
        ("{% for m in messages %}{{ m.content }}\n{% endfor %}", "special token"),
        ("{% for m in messages %}{{ m.content }}{% endfor %}", "special token"),
        ("{{ messages[-1].content }}", "must keep system"),
    ],
)
def test_an_unusable_template_is_refused(qwen, template, cause):
    tokenizer = copy.copy(qwen)
    tokenizer.chat_template = template
    with pytest.raises(UserError, match=cause):
        Chat(tokenizer)
