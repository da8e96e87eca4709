import json

import pytest
import transformers

from comap_jax.config import resolve
from comap_jax.configs import webshop_cpu, webshop_qwen3_4b, webshop_qwen3_8b
from comap_jax.data.chat import Chat
from comap_jax.data.demonstrations import demonstrate
from comap_jax.envs import make_env
from comap_jax.envs.webshop import files
from comap_jax.envs.webshop.nouns import Nouns
from comap_jax.main import main
from comap_jax.model import scratch
from tests import scripted
from tests.runs import SMOKE, results


@pytest.mark.parametrize("module", [webshop_cpu, webshop_qwen3_4b, webshop_qwen3_8b])
def test_no_config_shows_a_reward_to_a_model(module, webshop_data):
    config = resolve(module.get_config())
    assert config.prompt.condense
    env = make_env("webshop", data_dir=webshop_data, **json.loads(config.env.options or "{}"))
    assert set(config.eval.splits) <= set(env.splits) - {"train"}
    assert "score" not in env.condense(demonstrate(env, "0", 15).steps[-1].observation)


@pytest.mark.slow
def test_the_papers_config_holds_whole_episodes_in_qwens_tokens(shops, shared_data):
    config = resolve(webshop_qwen3_4b.get_config())
    chat = Chat(transformers.AutoTokenizer.from_pretrained(shared_data / "qwen3"))
    for env in shops.values():
        prompts = scripted.method(config, scripted.Backend(chat), env).prompts
        for task in range(13):
            episode = demonstrate(env, str(task), env.max_steps)
            for history, _, step in prompts.replay(episode):
                assert not history.restarts
                assert prompts.encode_observation(step.observation) == chat.encode(
                    env.condense(step.observation)
                )


@pytest.mark.slow
def test_the_cpu_configs_model_starts_by_copying_what_it_attends_to():
    tokenizer = scratch.build_tokenizer(["a red mug"], [])
    arch = scratch.architecture(webshop_cpu.get_config().model.name, tokenizer)
    params = scratch.initial_params(arch, tokenizer, seed=0)
    layer, embedding = params["layer_2"], params["embedding"]
    logits = embedding @ layer["v"]["kernel"] @ layer["o"]["kernel"] @ embedding.T
    assert sum(best == token for token, best in enumerate(logits.argmax(1).tolist())) > 250


@pytest.mark.slow
def test_spacy_finds_the_nouns_of_the_file(env, webshop_data, tmp_path):
    pytest.importorskip("en_core_web_sm", minversion="3.8")
    expected = files.read(files.require(webshop_data, "title_nouns"), dict)
    nouns = Nouns(tmp_path, env.catalogue.asins, "en_core_web_sm")
    for product in map(env.catalogue.product, range(len(expected))):
        assert nouns(product) == expected[product.asin]


@pytest.mark.slow
def test_the_smoke_config_runs_every_stage(webshop_data, tmp_path):
    settings = {
        "env.name": "webshop",
        "env.data_dir": webshop_data,
        "env.max_steps": 5,
        "data.episodes": 24,
        "rounds.count": 1,
    }
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    assert main([*SMOKE, *flags, f"--workdir={tmp_path}"]) == 0
    run = results(tmp_path)
    assert run["stages"] == ["warm_start", "reflection_init", "round_1"]
    for record in run["evaluations"]:
        assert record["env"]["score"] == pytest.approx(100 * record["mean_reward"])
