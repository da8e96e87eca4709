"""Finding, checking and reading checkpoints."""

import dataclasses
import hashlib
import http.server
import json
import re
import shutil
import threading

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from flax import traverse_util

from comap_jax.errors import UserError, is_bad_path
from comap_jax.model import huggingface
from comap_jax.model.architecture import Llama3Rope
from comap_jax.model.huggingface import architecture, locate, read_params
from comap_jax.model.transformer import Transformer
from tests.checkpoints import save_random_qwen3

COMMIT = "0123456789abcdef0123456789abcdef01234567"
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
QWEN3_SIZES = {  # Layers, width, MLP width, heads, tied.
    "0.6B": (28, 1024, 3072, 16, True),
    "1.7B": (28, 2048, 6144, 16, True),
    "4B": (36, 2560, 9728, 32, True),
    "8B": (36, 4096, 12288, 32, False),
    "14B": (40, 5120, 17408, 40, False),
    "32B": (64, 5120, 25600, 64, False),
}


@pytest.fixture
def folder(tmp_path):
    return save_random_qwen3(tmp_path / "model")


@pytest.fixture
def sharded(tmp_path):
    return save_random_qwen3(tmp_path / "sharded", shard=True, tie_word_embeddings=False)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def store(folder, name, make):
    """Sets one stored tensor to `make(all stored tensors)`."""
    stored = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    safetensors.torch.save_file(stored | {name: make(stored)}, folder / "model.safetensors")


def module_shapes(arch):
    def init(tokens):
        return Transformer(arch).init(jax.random.key(0), tokens, tokens, lambda q, k, v, c: (q, c))

    params = jax.eval_shape(init, jnp.zeros((1, 1), int))["params"]
    return {path: x.shape for path, x in traverse_util.flatten_dict(params, sep="/").items()}


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves the server's `folder` as the repository `owner/tiny`, and records each request."""

    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.requests.append(path)
        if self.server.status and self.server.failing in path:
            if self.server.status != "no answer":
                self.reply(self.server.status, b"{}", {})
            return
        files = {file.name: file.read_bytes() for file in self.server.folder.iterdir()}
        digests = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
        name = path.removeprefix(f"/owner/tiny/resolve/{COMMIT}/")
        if name in files:
            self.reply(200, files[name], {"ETag": digests[name], "X-Repo-Commit": COMMIT})
        elif re.fullmatch(rf"/api/models/owner/tiny(/revision/(main|{COMMIT}))?", path):
            self.reply(200, json.dumps({"id": "owner/tiny", "sha": COMMIT}).encode(), {})
        elif path == f"/api/models/owner/tiny/tree/{COMMIT}":
            tree = [
                {"type": "file", "path": name, "size": len(data), "oid": digests[name]}
                for name, data in files.items()
            ]
            self.reply(200, json.dumps(tree).encode(), {})
        else:
            code = "RevisionNotFound" if "owner/tiny" in path else "RepoNotFound"
            self.reply(404, b"{}", {"X-Error-Code": code})

    def do_HEAD(self):
        self.do_GET()

    def reply(self, status, body, headers):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *args):
        """Keeps the test's output quiet."""


@pytest.fixture
def hub(sharded, tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.requests, server.status, server.failing = sharded, [], None, ""
        constants, endpoint = huggingface_hub.constants, f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(huggingface_hub.utils._http.time, "sleep", lambda _: None)
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("stored", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_params_are_the_stored_tensors_in_the_modules_layout(tmp_path, stored, dtype):
    save_random_qwen3(tmp_path, dtype=stored, shard=True, tie_word_embeddings=False)
    checkpoint = locate(str(tmp_path))
    params = traverse_util.flatten_dict(read_params(checkpoint, dtype), sep="/")
    assert {path: x.shape for path, x in params.items()} == module_shapes(checkpoint.arch)
    assert all(isinstance(x, jax.Array) and x.dtype == dtype for x in params.values())

    theirs = transformers.Qwen3ForCausalLM.from_pretrained(tmp_path, dtype=getattr(torch, dtype))
    for path, weight in {
        "unembedding": theirs.lm_head.weight,
        "layer_1/k/kernel": theirs.model.layers[1].self_attn.k_proj.weight.T,
        "layer_0/q_norm/scale": theirs.model.layers[0].self_attn.q_norm.weight,
    }.items():
        np.testing.assert_array_equal(params[path].astype("float32"), weight.detach().float())


@pytest.mark.parametrize("size", QWEN3_SIZES)
def test_qwen3_sizes_have_transformers_parameter_counts(size):
    layers, width, mlp_width, heads, tied = QWEN3_SIZES[size]
    config = transformers.Qwen3Config(
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=mlp_width,
        num_attention_heads=heads,
        num_key_value_heads=8,
        tie_word_embeddings=tied,
    )
    with torch.device("meta"):
        theirs = transformers.Qwen3ForCausalLM(config)
    arch = architecture(config.to_dict())
    count = sum(np.prod(shape) for shape in module_shapes(arch).values())
    assert count == theirs.num_parameters()
    assert count / 1e9 == pytest.approx(float(size.removesuffix("B")), rel=0.06)
    assert {name: tensor.shape for name, tensor in huggingface.tensors(arch).items()} == {
        name: tuple(weight.shape) for name, weight in theirs.named_parameters()
    }


@pytest.mark.parametrize("family", ["qwen3", "qwen2", "llama"])
@pytest.mark.parametrize(
    "given",
    [
        {},
        {"hidden_size": 64, "num_attention_heads": 32},
        {"num_attention_heads": 8, "num_key_value_heads": None},
        {"rope_theta": 5e6, "rope_scaling": None},
        {"rope_theta": 1e3, "rope_parameters": {"rope_type": "default", "rope_theta": 5e6}},
    ],
)
def test_absent_keys_default_as_in_transformers(family, given):
    arch = architecture({"model_type": family} | given)
    config = transformers.AutoConfig.for_model(family, **given)
    assert dataclasses.asdict(arch) == {
        "vocab_size": config.vocab_size,
        "width": config.hidden_size,
        "mlp_width": config.intermediate_size,
        "layers": config.num_hidden_layers,
        "heads": config.num_attention_heads,
        "kv_heads": config.num_key_value_heads,
        "head_width": getattr(config, "head_dim", config.hidden_size // config.num_attention_heads),
        "qk_norm": family == "qwen3",
        "qkv_bias": family == "qwen2",
        "tied_embeddings": config.tie_word_embeddings,
        "norm_epsilon": config.rms_norm_eps,
        "rope_theta": config.rope_parameters["rope_theta"],
        "rope_scaling": None,
        "max_positions": config.max_position_embeddings,
        "mixture": None,
    }


@pytest.mark.parametrize(
    "given", [{}, {"num_experts": 16}, {"num_local_experts": 16, "norm_topk_prob": True}]
)
def test_a_mixtures_absent_keys_default_as_in_transformers(given):
    arch = architecture({"model_type": "qwen3_moe"} | given)
    theirs = transformers.Qwen3MoeConfig(**given)
    routing = theirs.num_experts, theirs.num_experts_per_tok, theirs.norm_topk_prob
    assert dataclasses.astuple(arch.mixture) == routing
    with torch.device("meta"):
        count = transformers.AutoModelForCausalLM.from_config(theirs).num_parameters()
    assert sum(map(np.prod, huggingface.param_shapes(arch).values())) == count


def test_both_spellings_of_llama3_rope():
    scaling = LLAMA3 | {"original_max_position_embeddings": 512}
    old = architecture({"model_type": "llama", "rope_theta": 5e5, "rope_scaling": scaling})
    new = architecture({"model_type": "llama", "rope_parameters": scaling | {"rope_theta": 5e5}})
    assert old == new
    assert (old.rope_theta, old.rope_scaling) == (5e5, Llama3Rope(8.0, 1.0, 4.0, 512))


def test_published_qwen3_8b_config(shared_data):
    arch = architecture(json.loads((shared_data / "qwen3/configs/Qwen3-8B.json").read_text()))
    assert (arch.tied_embeddings, arch.rope_theta) == (False, 1e6)
    assert sum(np.prod(t.shape) for t in huggingface.tensors(arch).values()) == 8_190_735_360


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "qwen2_moe"}, "architecture.*qwen2_moe"),
        ({"model_type": "qwen3_moe", "mlp_only_layers": [0]}, "dense layers.*mlp_only_layers"),
        ({"model_type": "qwen3_moe", "decoder_sparse_step": 2}, "decoder_sparse_step"),
        ({"model_type": "qwen3_moe", "num_experts": 4}, "picks 8 of only 4"),
        ({"model_type": None}, "architecture"),
        ({"hidden_act": "gelu"}, "activation.*gelu"),
        ({"attention_bias": True}, "attention_bias"),
        ({"model_type": "llama", "mlp_bias": True}, "mlp_bias"),
        ({"use_sliding_window": True}, "sliding window"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "sliding window"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantisation.*awq"),
        ({"rope_scaling": {"type": "yarn", "factor": 4.0}}, "RoPE.*yarn"),
        ({"rope_parameters": {"rope_type": "linear", "factor": 2.0}}, "RoPE.*linear"),
        ({"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "RoPE.*layer type"),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8.0}}, "lacks low_freq_factor"),
        ({"partial_rotary_factor": 0.5}, "RoPE.*partial_rotary_factor"),
        ({"model_type": "llama", "sliding_window": 8}, "sliding window.*sliding_window"),
        ({"model_type": "llama", "attention_chunk_size": 8}, "attention_chunk_size"),
        ({"is_causal": False}, "is_causal"),
        ({"per_layer_config": {"0": {"rms_norm_eps": 1.0}}}, "per_layer_config"),
        ({"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ({"configuration_files": ["config.4.0.0.json"]}, "configuration_files"),
        ({"rms_norm_eps": "1e-6"}, "rms_norm_eps.*number"),
        ({"rope_parameters": {"rope_theta": None}}, "rope_theta.*number"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"tie_word_embeddings": False}, "lacks the tensor lm_head.weight"),
        ({"num_hidden_layers": 3}, "lacks the tensor model.layers.2"),
        ({"intermediate_size": 64}, r"down_proj.*\(32, 48\).*\(32, 64\)"),
    ],
)
def test_config_is_refused_by_name(folder, changes, message):
    edit(folder / "config.json", **changes)
    with pytest.raises(UserError, match=message):
        locate(str(folder))


@pytest.mark.parametrize(
    ("pattern", "kept", "message"),
    [
        ("config.json", None, "no config.json"),
        ("config.json", 0.5, "Cannot read.*config.json"),
        ("model*", None, "no safetensors"),
        ("model.safetensors.index.json", 0.5, "Cannot read.*index.json"),
        ("model-00002-*", None, "model-00002-.* is missing"),
        ("model-00002-*", 0.9, "model-00002-.* is truncated"),
        ("model-00002-*", 0.0, "model-00002-.* is truncated"),
    ],
)
def test_missing_or_cut_file_is_refused_by_name(sharded, pattern, kept, message):
    for file in list(sharded.glob(pattern)):
        data = file.read_bytes()
        file.unlink()
        if kept is not None:
            file.write_bytes(data[: int(kept * len(data))])
    with pytest.raises(UserError, match=message):
        locate(str(sharded))


def test_integer_weights_are_refused(folder):
    name = "model.layers.0.mlp.up_proj.weight"
    store(folder, name, lambda stored: stored[name].to(torch.int8))
    with pytest.raises(UserError, match=r"quantisation.*up_proj.*I8"):
        locate(str(folder))


@pytest.mark.parametrize("scale", [1, 2])
def test_stored_head_of_a_tied_model_is_used_as_in_transformers(folder, scale):
    store(folder, "lm_head.weight", lambda stored: scale * stored["model.embed_tokens.weight"])
    params = read_params(locate(str(folder)), "float32")
    theirs = transformers.Qwen3ForCausalLM.from_pretrained(folder).lm_head.weight.detach()
    assert ("unembedding" in params) == (scale != 1)
    np.testing.assert_array_equal(params.get("unembedding", params["embedding"]), theirs)


@pytest.mark.parametrize(
    ("shards", "message"),
    [(["a"], "weight_map"), ({"a": "../model/model.safetensors"}, "outside its folder")],
)
def test_a_bad_index_is_refused(sharded, shards, message):
    edit(sharded / huggingface.INDEX, weight_map=shards)
    with pytest.raises(UserError, match=message):
        locate(str(sharded))


@pytest.mark.parametrize("name", ["~/saved/model", "saved/model", "./saved/model"])
def test_folder_is_found_without_the_hub(hub, tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copytree(hub.folder, tmp_path / "saved/model")
    checkpoint = locate(name)
    assert (checkpoint.folder, checkpoint.revision) == (tmp_path / "saved/model", None)
    assert not hub.requests


@pytest.mark.parametrize(
    "name", ["/no/x", "./no", "../no", "~/no", "a/b/c", "no/", "sharded/x", "x"]
)
def test_missing_folder_is_never_sent_to_the_hub(hub, name):
    with pytest.raises(UserError, match="no model folder"):
        locate(name)
    assert not hub.requests


def test_only_what_is_needed_is_downloaded(hub):
    unneeded = {"pytorch_model.bin", "consolidated.safetensors", "training_args.json"}
    for name in (*unneeded, "tokenizer.json", "chat_template.jinja"):
        (hub.folder / name).write_text(name)
    checkpoint = locate("owner/tiny")
    served, fetched = ({f.name for f in x.folder.iterdir()} for x in (hub, checkpoint))
    assert fetched == served - unneeded
    assert checkpoint.revision == COMMIT


def test_unsupported_model_is_refused_before_its_weights_are_downloaded(hub):
    edit(hub.folder / "config.json", model_type="gemma3")
    with pytest.raises(UserError, match="gemma3"):
        locate("owner/tiny")
    assert not [path for path in hub.requests if path.endswith(".safetensors")]


def test_an_adapter_on_the_hub_is_refused(hub):
    (hub.folder / "adapter_config.json").write_text("{}")
    for read in locate, huggingface.read_architecture:
        with pytest.raises(UserError, match="PEFT adapter"):
            read("owner/tiny")


def test_a_whole_file_on_the_hub_overrules_a_stale_index(hub, folder):
    for name in "config.json", "model.safetensors":
        shutil.copy(folder / name, hub.folder)
    assert locate("owner/tiny").arch.tied_embeddings
    assert not [path for path in hub.requests if "-of-" in path]


def test_unknown_hub_id_or_revision(hub):
    with pytest.raises(UserError, match=r"(?s)owner/tinny.*RepositoryNotFound"):
        locate("owner/tinny")
    with pytest.raises(UserError, match="revision v9"):
        locate("owner/tiny", "v9")


def test_offline_only_a_cached_model_loads(hub, monkeypatch):
    online = locate("owner/tiny")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    hub.requests.clear()
    assert locate("owner/tiny") == locate("owner/tiny", COMMIT) == online
    with pytest.raises(UserError, match=r"owner/other.*could not be fetched"):
        locate("owner/other")
    assert not hub.requests


@pytest.mark.parametrize("failing", ["", ".safetensors"], ids=["at once", "at the weights"])
@pytest.mark.parametrize(
    ("status", "kind"), [(503, OSError), (429, OSError), ("no answer", OSError), (403, UserError)]
)
def test_an_outage_of_the_hub_is_not_the_users_mistake(hub, failing, status, kind):
    hub.status, hub.failing = status, failing
    with pytest.raises(kind, match=r"owner/tiny.*could not be fetched") as raised:
        locate("owner/tiny")
    assert not is_bad_path(raised.value)


def test_in_an_outage_only_a_model_that_is_cached_whole_loads(hub):
    (hub.folder / "tokenizer_config.json").write_text("{}")
    for file in "config.json", "tokenizer_config.json":  # As transformers fills the cache.
        huggingface_hub.hf_hub_download("owner/tiny", file, revision=COMMIT)
    hub.status = 503
    with pytest.raises(OSError, match="could not be fetched"):
        locate("owner/tiny", COMMIT)
    hub.status = None
    online = locate("owner/tiny")
    hub.status = 503
    assert locate("owner/tiny") == online
