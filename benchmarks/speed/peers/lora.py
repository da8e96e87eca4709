"""COMAP's losses in PyTorch, over one transformers backbone with a peft adapter for each role."""

import collections
from collections.abc import Sequence
from typing import Any

import peft
import safetensors.torch
import torch
import torch.nn.functional as F
import transformers

from benchmarks.speed.peers import generation
from benchmarks.speed.protocol import Workload

Example = dict[str, Any]
TEACHER = "teacher"


class Learner:
    """Logits are formed only at targets, and for all the examples of a term at once."""

    def __init__(self, workload: Workload) -> None:
        training = workload["training"]
        settings, stored = training["settings"], safetensors.torch.load_file(training["adapters"])
        self.model = model = generation.load(workload)
        lora = peft.LoraConfig(
            r=settings["lora_rank"],
            lora_alpha=settings["lora_alpha"],
            lora_dropout=settings["lora_dropout"],
            target_modules="all-linear",
        )
        self.weights: dict[str, list[torch.Tensor]] = {}
        for role in (*training["examples"], TEACHER):
            model.add_adapter(lora, role)
            head = [stored[f"{role}/head/{name}"].to(model.device) for name in ("weight", "bias")]
            self.weights[role] = [x.requires_grad_() for x in head]
            for name, weight in model.named_parameters():
                if f".{role}." in name:
                    _, _, layer, _, module, factor, *_ = name.split(".")
                    key = f"layer_{layer}/{module.removesuffix('_proj')}/{factor[-1].lower()}"
                    weight.data = stored[f"{role}/lora/{key}"].T.contiguous().to(model.device)
                    self.weights[role].append(weight)

        factors = {"reflection": "alpha", "refinement": "beta", "distillation": "eta"}
        targets: dict[str, float] = collections.defaultdict(float)
        for example in (e for steps in training["examples"].values() for s in steps for e in s):
            targets[example["term"]] += sum(_weights(example))
        self._scales = {t: settings.get(factors.get(t), 1.0) / n for t, n in targets.items()}

    def read(self, role: str, dropout: bool, **inputs: torch.Tensor) -> torch.Tensor:
        """Returns the final hidden states of one row. Autocast keeps adapters' products narrow."""
        model = self.model.train(dropout)
        model.set_adapter(role)
        inputs = {name: x.to(model.device)[None] for name, x in inputs.items()}
        with torch.autocast(model.device.type, model.dtype, model.dtype != torch.float32):
            return model.model(**inputs, use_cache=False).last_hidden_state[0]

    def loss(
        self,
        role: str,
        examples: Sequence[Example],
        states: Sequence[torch.Tensor],
        taught: Sequence[torch.Tensor],
    ) -> torch.Tensor:
        """Takes the states that predict each example's target, and the teacher's where it reads."""
        logits, (head, bias, *_), total = self.model.lm_head, self.weights[role], 0.0
        for term in dict.fromkeys(e["term"] for e in examples):
            own = [i for i, e in enumerate(examples) if e["term"] == term]
            hidden = torch.cat([states[i] for i in own])
            target = torch.tensor([y for i in own for y in examples[i]["target"]]).to(hidden.device)
            if term == "refinement":
                p = hidden.float() @ head + bias
                each = F.binary_cross_entropy_with_logits(p, target.float(), reduction="none")
            elif term == "distillation":
                pair = (logits(x).float().log_softmax(-1) for x in (hidden, torch.cat(taught)))
                each = F.kl_div(*pair, reduction="none", log_target=True).sum(-1)
            else:
                each = F.cross_entropy(logits(hidden).float(), target, reduction="none")
            weights = each.new_tensor([w for i in own for w in _weights(examples[i])])
            total += self._scales[term] * (each @ weights)
        return total

    def gradient_norm(self, role: str) -> float:
        gradients = [x.grad for x in self.weights[role] if x.grad is not None]
        return torch.nn.utils.get_total_norm(gradients).item()

    def settings(self) -> dict[str, str]:
        versions = {lib.__name__: lib.__version__ for lib in (transformers, peft, torch)}
        return {**versions, "device": self.model.device.type, "attention": generation.ATTENTION}


def text(example: Example, prompt: str) -> list[int]:
    return example["history"] + example[prompt] + example["target"][:-1]


def _weights(example: Example) -> list[float]:
    return example["weights"] or [1.0] * len(example["target"])
