"""An export, prompted as it says by transformers and by llama-server, against our own agent."""

import contextlib
import functools
import json
import shutil

import gguf
import httpx
import numpy as np
import openai
import pytest
import safetensors.numpy
import transformers

import comap_jax
from benchmarks.speed.peers import gguf_file
from comap_jax.data.chat import Chat
from comap_jax.model import scratch
from comap_jax.workdir import Workdir
from tests import llama_server
from tests.checkpoints import save_random_qwen3
from tests.model.test_parity import reference
from tests.modes.test_export import finished_run, run_export
from tests.scripted import ENV

GREEDY, KEY = {"eval.temperature": 0.0}, "not-a-secret"
EXACT = "--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"


def guide(folder):
    return json.loads((folder / "prompting.json").read_text())


def ids(tokenizer, messages):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids


def in_transformers(folder):
    """Returns a function from messages to the next turn."""
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(folder), reference(folder)

    def reply(messages):
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        written = model.generate(**prompt)[0, prompt.input_ids.shape[1] :]
        return tokenizer.decode(written, skip_special_tokens=True)

    return tokenizer, reply


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def test_transformers_plays_and_imagines_a_long_episode_by_the_exports_rules(
    smoke_run, smoke_export
):
    tokenizer, act = in_transformers(smoke_export / "policy")
    (_, imagine), rules = (
        in_transformers(smoke_export / "world_model"),
        guide(smoke_export / "policy"),
    )
    assert "`condense`" in " ".join(rules["rules"])
    agent, game = comap_jax.load_agent(smoke_run, overrides=GREEDY), ENV.start("tuning/0")
    agent.reset(game.observation)
    messages, drops = [user(ENV.condense(game.observation))], 0
    limit, opening = rules["max_history_tokens"], len(ids(tokenizer, messages))
    for step in range(20):
        assert agent.prompt() == (
            [{"role": "system", "content": rules["system"]}, *messages],
            ids(tokenizer, messages),
        )
        action = act(messages)
        assert action == agent.draft()
        assert imagine([*messages, assistant(action)]) == agent.imagine(action)
        seen = game.step(action).observation + "~" * step * 2  # Soon they are cut, and dropped.
        agent.observe(seen, action)
        kept = tokenizer.encode(ENV.condense(seen))[: rules["max_observation_tokens"]]
        messages += assistant(action), user(tokenizer.decode(kept))
        if len(ids(tokenizer, messages)) > limit:
            drops += 1
            while len(ids(tokenizer, messages)) - opening > (limit - opening) // 2:
                del messages[1:3]
    assert drops


@pytest.mark.parametrize(("role", "last"), [("policy", "user"), ("world_model", "assistant")])
def test_the_worked_example_is_what_the_template_writes(smoke_export, role, last):
    example = guide(smoke_export / role)["example"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(smoke_export / role)
    assert ids(tokenizer, example["messages"]) == example["tokens"] and example["next"]
    assert len(example["messages"]) >= 6 and example["messages"][-1]["role"] == last
    assert example["messages"][0]["content"].startswith(ENV.instruction)


def test_an_instruction_stays_text_in_the_template():
    tokenizer, system = scratch.build_tokenizer([], []), "{{ 7 * 7 }}\" '\\n\r\n{% raw %} √🙂\0 -%}"
    tokenizer.chat_template = Chat(tokenizer).template(system)
    assert tokenizer.apply_chat_template([user("{{ x }}")], tokenize=False) == (
        system + "{{ x }}<|act|>"
    )


def test_a_run_whose_game_is_not_here_is_exported_with_what_it_has_stored(
    smoke_run, tmp_path, capsys
):
    run = Workdir(shutil.copytree(smoke_run, tmp_path / "run"))
    stored = (manifest := run.read_manifest()).pop("wording")
    manifest["config"]["env"]["name"] = "absent_game:Env"
    run.write_manifest(manifest)
    assert run_export(run.path, tmp_path / "a") == 0
    assert "lacks the instruction" in capsys.readouterr().err
    assert guide(tmp_path / "a/policy")["system"] is None

    assert stored == {"instruction": ENV.instruction, "condenses": True}
    run.write_manifest(manifest | {"wording": stored | {"condenses": False}})
    assert run_export(run.path, tmp_path / "b") == 0
    assert "warning" not in capsys.readouterr().err
    assert guide(tmp_path / "b/policy")["example"]
    with comap_jax.load_world_model(tmp_path / "b") as model:
        assert model.predict([["A room."]], ["look"])[0].log_probability < 0


def counting_qwen(folder, tokenizer_dir):
    """Qwen3's tokenizer and template, on a model that writes digits, which have one spelling."""
    base = save_random_qwen3(folder, tokenizer_dir=tokenizer_dir, tie_word_embeddings=False)
    weights = safetensors.numpy.load_file(base / "model.safetensors")
    head, rows = weights["lm_head.weight"], [*range(15, 25), 151_645]
    head[:] = 0
    half = np.random.default_rng(0).normal(size=(5, head.shape[1]))
    head[rows] = [*half, *-half, half[0] + half[1]]
    safetensors.numpy.save_file(weights, base / "model.safetensors", {"format": "pt"})
    return base


def with_vocabulary(describe, folder, tokenizer, writer, config):
    """Puts the folder's tokenizer, as llama.cpp's own package reads it, for the placeholder."""
    describe(writer, config)
    del writer.kv_data[0]["tokenizer.ggml.model"], writer.kv_data[0]["tokenizer.ggml.tokens"]
    names = {i: token for token, i in tokenizer.get_vocab().items()}
    kinds = dict.fromkeys(names, gguf.TokenType.NORMAL) | {
        i: gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
        for i, token in tokenizer.added_tokens_decoder.items()
    }
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list([names.get(i, f"[PAD{i}]") for i in range(config.vocab_size)])
    writer.add_token_types([kinds.get(i, gguf.TokenType.UNUSED) for i in range(config.vocab_size)])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


@pytest.mark.slow
def test_qwen3_plays_a_whole_episode_alike_in_transformers_and_llama_server(
    tmp_path, shared_data, monkeypatch
):
    base, policy = counting_qwen(tmp_path / "base", shared_data / "qwen3"), tmp_path / "out/policy"
    keys = {"prompt.max_action_tokens": 6, "rollout.guesses": 0, **GREEDY}
    finished_run(tmp_path / "run", base, rank=4, method="sft", **keys)
    assert run_export(tmp_path / "run", tmp_path / "out") == 0
    (tokenizer, act), agent = in_transformers(policy), comap_jax.load_agent(tmp_path / "run")
    describe = functools.partial(with_vocabulary, gguf_file._describe, policy, tokenizer)
    monkeypatch.setattr(gguf_file, "_describe", describe)
    convert = functools.partial(gguf_file.convert, policy, "float32")

    game, actions = ENV.start("tuning/0"), []
    agent.reset(game.observation)
    messages = [user(game.observation)]
    with (
        llama_server.serving(tmp_path, KEY, convert, EXACT) as url,
        httpx.Client(trust_env=False) as http,
    ):
        chat = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, http_client=http).chat.completions
        for _ in range(6):
            actions.append(action := agent.act())
            served = chat.create(model="any", messages=messages, temperature=0, max_tokens=6)
            assert served.choices[0].message.content == act(messages) == action
            assert ids(tokenizer, messages) == agent.prompt().tokens
            assert served.usage.prompt_tokens == len(agent.prompt().tokens)
            agent.observe(seen := game.step(game.expert_action()).observation)
            messages += assistant(action), user(seen)
    assert len(set(actions)) > 2


@pytest.mark.slow
def test_llama_server_takes_a_vocabulary_from_scratch_as_token_ids(
    smoke_run, smoke_export, tmp_path
):
    folder = smoke_export / "policy"
    tokenizer, game = transformers.AutoTokenizer.from_pretrained(folder), ENV.start("tuning/0")
    convert = functools.partial(gguf_file.convert, folder, "float32")
    with (
        contextlib.closing(comap_jax.load_agent(smoke_run, overrides=GREEDY)) as agent,
        llama_server.serving(tmp_path, KEY, convert, EXACT) as url,
        httpx.Client(trust_env=False, headers={"Authorization": f"Bearer {KEY}"}) as http,
    ):
        agent.reset(game.observation)
        for _ in range(8):
            body = {"n_predict": 24, "temperature": 0, "return_tokens": True}
            reply = http.post(f"{url}/completion", json={"prompt": agent.prompt().tokens, **body})
            action = tokenizer.decode(reply.json()["tokens"]).partition(tokenizer.eos_token)[0]
            assert action == agent.draft()
            agent.observe(game.step(action).observation, action)
