"""Turns one stage of a run into a Hugging Face folder for each role, on the host alone."""

import functools
from pathlib import Path

import jax
import msgspec

from comap_jax import migrations
from comap_jax.config import method_of
from comap_jax.core.agent import POLICY, REFLECTOR, WORLD_MODEL
from comap_jax.data.chat import Chat
from comap_jax.model import export, scratch
from comap_jax.model.tokenizer import load_tokenizer, save_tokenizer
from comap_jax.modes.export.prompting import Prompting
from comap_jax.runner import build
from comap_jax.runner.exported import FORMAT_VERSION, RECORD
from comap_jax.schema import Config
from comap_jax.training import checkpoints
from comap_jax.types import nest
from comap_jax.workdir import Workdir


class Exporter:
    """`roles` are those that the agent acts with. `size` is about the bytes of their folders."""

    def __init__(self, config: Config, workdir: Workdir, stage: str) -> None:
        # Orbax starts JAX's backend. A TPU may be in use, or would wait for its pod's other hosts.
        jax.config.update("jax_platforms", "cpu")
        self._config, self._stage, self._checkpoint = config, stage, workdir.checkpoint(stage)
        self._memory = {
            k: v for k, v in workdir.read_memory(stage).items() if not k.startswith("_")
        }
        with workdir.tokenizer_folder() as folder:
            self._tokenizer = load_tokenizer(folder)
        model, base = config.model, build.locate_model(config, workdir)
        self._arch = base.arch if base else scratch.architecture(model.name, self._tokenizer)
        self._revision, self._lora = base and base.revision, None
        if base and model.lora_rank:
            self._lora = export.Lora(
                base, model.name, model.dtype, model.lora_rank, model.lora_alpha, model.lora_dropout
            )
        self._chat = Chat(self._tokenizer)
        self._prompting = Prompting(config, workdir, self._chat, self._arch)
        self._tokenizer.chat_template = self._chat.template(self._prompting.system or "")
        self.roles = method_of(config).acting_roles(config)
        self.size = len(self.roles) * export.model_bytes(self._arch)

    def write(self, role: str, folder: Path) -> None:
        """`config.json` comes last: without it, nothing takes the folder for a model."""
        folder.mkdir()
        read = functools.partial(checkpoints.restore_part, self._checkpoint, role)
        export.write_weights(folder, self._arch, read, self._lora)
        save_tokenizer(self._tokenizer, folder)
        (folder / "chat_template.jinja").write_text(self._tokenizer.chat_template, "utf-8")
        export.write_json(folder / RECORD, self._origin(role))
        if role in (POLICY, WORLD_MODEL):
            export.write_json(folder / "prompting.json", self._prompting.record(role))

        chat, prompt, settings = self._chat, self._config.prompt, self._config.eval
        end = (chat.to_agent if role == WORLD_MODEL else chat.to_user)[0]
        limits = {POLICY: prompt.max_action_tokens, WORLD_MODEL: prompt.max_observation_tokens}
        limits[REFLECTOR] = prompt.max_reflection_tokens
        temperature = settings.temperature if role in (POLICY, REFLECTOR) else 0.0
        pad = self._tokenizer.pad_token_id
        ids = {"bos_token_id": self._tokenizer.bos_token_id, "pad_token_id": pad}
        generation = {
            **ids,
            "eos_token_id": list(dict.fromkeys([end, *chat.stop_ids])),
            "max_new_tokens": limits.get(role, prompt.context_length),
            **export.sampling_config(temperature, settings.top_p),
        }
        export.write_json(folder / "generation_config.json", generation)
        model = {**export.model_config(self._arch), **ids, "eos_token_id": end}
        export.write_json(folder / "config.json", model)

    def _origin(self, role: str) -> dict[str, object]:
        return {
            "format_version": FORMAT_VERSION,
            "role": role,
            "stage": self._stage,
            "model_revision": self._revision,
            "config": nest(self._config.values),
            "config_version": migrations.CONFIG_VERSION,
            "wording": msgspec.to_builtins(self._prompting.wording),
            **({"gate": gate} if (gate := self._memory.get("gate")) else {}),
            **({"memory": self._memory} if self._memory and role == POLICY else {}),
        }
