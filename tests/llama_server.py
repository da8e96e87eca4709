"""llama.cpp's real server on 127.0.0.1, with a tiny model of random weights."""

import contextlib
import re
import shutil
import socket
import string
import subprocess
import sys
import time

import httpx
import numpy as np
import pytest

_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_WIDTH, _CONTEXT = 32, 4096


def _write_model(file):
    """One Llama layer. Its tokens are ASCII characters, so every reply is valid text."""
    import gguf

    special = ["<|im_start|>", "<|im_end|>"]
    plain = [*string.ascii_letters, *string.digits, *string.punctuation, "Ġ", "Ċ", "go"]
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_block_count(1)
    writer.add_context_length(_CONTEXT)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(special + plain)
    writer.add_token_types([gguf.TokenType.CONTROL] * 2 + [gguf.TokenType.NORMAL] * len(plain))
    writer.add_token_merges(["g o"])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(1)
    writer.add_chat_template(_TEMPLATE)

    rng = np.random.default_rng(0)
    matrices = "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"
    rows = {f"blk.0.{name}": _WIDTH for name in matrices}
    for name, count in (rows | dict.fromkeys(("token_embd", "output"), 2 + len(plain))).items():
        writer.add_tensor(f"{name}.weight", rng.normal(0, 0.2, (count, _WIDTH)).astype(np.float32))
    for name in "blk.0.attn_norm", "blk.0.ffn_norm", "output_norm":
        writer.add_tensor(f"{name}.weight", np.ones(_WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextlib.contextmanager
def serving(folder, key, write_model=_write_model, options=()):
    """Yields the address once the weights are loaded. The log lies in `folder`."""
    program = shutil.which(f"{sys.prefix}/llama/bin/llama-server") or shutil.which("llama-server")
    if not program:
        pytest.skip("needs llama-server: run `make llama-server`")
    write_model(folder / "tiny.gguf")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [program, "--offline", "--metrics", "--model", folder / "tiny.gguf"]
    command += "--host", "127.0.0.1", "--port", port, "--api-key", key
    command += "--threads", 1, "--parallel", 2, "--ctx-size", 2 * _CONTEXT, *options
    url, log = f"http://127.0.0.1:{port}", folder / "server.log"
    with (
        log.open("wb") as file,
        subprocess.Popen(list(map(str, command)), stdout=file, stderr=file) as process,
    ):
        try:
            while not _ready(url):
                assert process.poll() is None, log.read_text()
                time.sleep(0.2)
            yield url
        finally:
            process.kill()


def generated_tokens(url, key):
    """By the server's own meter."""
    page = httpx.get(f"{url}/metrics", headers={"Authorization": f"Bearer {key}"}, trust_env=False)
    return int(re.search(r"^llamacpp:tokens_predicted_total (\d+)", page.text, re.MULTILINE)[1])


def _ready(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False
