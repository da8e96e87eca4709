"""`--mode=serve`: a run's whole agent behind an OpenAI-compatible chat endpoint."""

import contextlib
import importlib.util
import ipaddress
import os
import re
import socket

from comap_jax.errors import UserError, missing_extra
from comap_jax.modes.serve.conversations import Conversations
from comap_jax.runner import inputs, loop, process
from comap_jax.schema import Config
from comap_jax.workdir import Workdir

KEY_VARIABLE = "COMAP_SERVE_KEY"
_DEFAULT = "127.0.0.1:8000"
_SECONDS_TO_FINISH = 5
Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def run(config: Config, workdir: Workdir, listen: str | None, stage: str | None) -> None:
    if not all(map(importlib.util.find_spec, ("starlette", "uvicorn"))):
        raise missing_extra("--mode=serve", "serve")
    import uvicorn

    from comap_jax.modes.serve.api import ChatApi

    address, port = _address(listen or _DEFAULT)
    key, stage = _key(address), workdir.chosen_stage(stage)
    with contextlib.ExitStack() as resources:
        listener = resources.enter_context(_listener(address, port))
        env = resources.enter_context(contextlib.closing(inputs.open_env(config, splits=())))
        inputs.check_unchanged(workdir, inputs.fingerprints(config, env, training=False))
        process.prepare(config)
        conversations = Conversations(*loop.reopen(config, env, workdir, stage), resources)
        host = f"[{address}]" if address.version == 6 else str(address)
        settings = uvicorn.Config(
            ChatApi(conversations, config.method.name, host, key).app,
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        url = f"http://{host}:{listener.getsockname()[1]}/v1"
        print(f"Serving {config.method.name} after {stage} at {url}. Ctrl-C ends.", flush=True)
        uvicorn.Server(settings).run([listener])


def _address(text: str) -> tuple[Address, int]:
    """No name is looked up, so the address that is checked is the one that is opened."""
    found = re.fullmatch(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})", text)
    if found and int(found[3]) < 2**16:
        host = "127.0.0.1" if found[2] == "localhost" else found[1] or found[2]
        with contextlib.suppress(ValueError):
            return ipaddress.ip_address(host), int(found[3])
    raise UserError(f"--listen must be an IP address and a port, like {_DEFAULT}, not {text!r}.")


def _key(address: Address) -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UserError(f"${KEY_VARIABLE} holds characters that no key has.")
    if not (key or address.is_loopback):
        raise UserError(
            f"Other machines can reach {address}, so it needs a key. Set ${KEY_VARIABLE} to a "
            "long random one."
        )
    return key


def _listener(address: Address, port: int) -> socket.socket:
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    try:
        return socket.create_server((str(address), port), family=family)
    except OSError as error:
        raise UserError(f"Cannot listen on port {port} of {address}: {error}") from error
