"""Prints the memory table of `docs/pods.md`. It needs the `tpu` extra, and no TPU or weights."""

import json
import tempfile
from pathlib import Path

from comap_jax.config import resolve
from comap_jax.configs import alfworld_qwen3_4b
from comap_jax.modes import plan
from comap_jax.modes.plan import machines

QWEN3 = {"model_type": "qwen3", "num_hidden_layers": 36, "num_key_value_heads": 8}
SIZES = {
    "4B": {"hidden_size": 2560, "intermediate_size": 9728, "tie_word_embeddings": True},
    "8B": {"hidden_size": 4096, "intermediate_size": 12288},
}
LORA, FULL = alfworld_qwen3_4b.get_config().model.lora_rank, 0
SLICES = {
    ("8B", LORA): ("v5e:2x4", "v5e:4x4", "v6e:2x2", "v5p:2x2x1"),
    ("4B", LORA): ("v5e:2x2", "v6e:2x2", "v5p:2x2x1"),
    ("4B", FULL): ("v5e:4x8", "v6e:2x4", "v5p:2x2x1"),
    ("8B", FULL): ("v5e:8x8", "v6e:4x4", "v5p:2x2x2"),
}


def main() -> None:
    for (size, rank), slices in SLICES.items():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "config.json").write_text(json.dumps(QWEN3 | SIZES[size]))
            model = {"model": {"name": folder, "lora_rank": rank}}
            for topology in slices:
                phases = plan.measure(
                    resolve(alfworld_qwen3_4b.get_config(), model), topology
                ).phases
                totals = [sum(phase) / machines.GIB for phase in phases.values()]
                limit = machines.parse(topology)[0].gib
                cells = [size, "LoRA" if rank else "full", f"`{topology}`"]
                cells += [f"{x:.1f}" for x in totals[1:]] + [
                    "yes" if max(totals) <= limit else "no"
                ]
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
