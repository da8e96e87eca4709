"""Training with transformers and peft: one row for each role and decision step.

All of a step's terms share that row, and logits are formed only at targets. An update takes
minutes, so each repeat is a part of it, with histories of all lengths. The optimiser is not timed.
"""

import collections
from functools import partial
from typing import Any

import peft
import safetensors.torch
import torch
import torch.nn.functional as F
import transformers

from benchmarks.speed.peers import generation
from benchmarks.speed.protocol import Request, Result, Workload, serve, timed

Example = dict[str, Any]
TEACHER, PARTS = "teacher", 4


class Learner:
    """One backbone, with an adapter and a head for each role."""

    def __init__(self, workload: Workload) -> None:
        training = workload["training"]
        settings, stored = training["settings"], safetensors.torch.load_file(training["adapters"])
        self._model = model = generation.load(workload)
        lora = peft.LoraConfig(
            r=settings["lora_rank"], lora_alpha=settings["lora_alpha"], target_modules="all-linear"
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
        if settings["remat"]:
            model.train().gradient_checkpointing_enable({"use_reentrant": False})

        factors = {"reflection": "alpha", "refinement": "beta", "distillation": "eta"}
        targets: dict[str, float] = collections.defaultdict(float)
        for example in (e for steps in training["examples"].values() for s in steps for e in s):
            targets[example["term"]] += sum(_weights(example))
        self._scales = {t: settings.get(factors.get(t), 1.0) / n for t, n in targets.items()}

    def warm_up(self) -> None:
        generation.generate(self._model, [Request(role="", prompt=[0] * 64, tokens=1)])

    def learn(self, role: str, step: list[Example]) -> float:
        """Adds one decision step to the role's gradient. Returns its share of the loss."""
        logits, (head, bias, *_) = self._model.lm_head, self.weights[role]
        if taught := [e for e in step if e["teacher_prompt"]]:
            with torch.no_grad():
                (states,) = self._read(TEACHER, taught, "teacher_prompt")
                teacher = logits(states).float().log_softmax(-1)

        loss = 0.0
        for example, states in zip(step, self._read(role, step, "prompt"), strict=True):
            term, target = example["term"], torch.tensor(example["target"], device=states.device)
            if term == "refinement":
                p = states.float() @ head + bias
                each = F.binary_cross_entropy_with_logits(p, target.float(), reduction="none")
            elif term == "distillation":
                student = logits(states).float().log_softmax(-1)
                each = F.kl_div(student, teacher, reduction="none", log_target=True).sum(-1)
            else:
                each = F.cross_entropy(logits(states).float(), target, reduction="none")
            loss += self._scales[term] * (each @ each.new_tensor(_weights(example)))
        loss.backward()
        return loss.item()

    def _read(self, role: str, examples: list[Example], prompt: str) -> list[torch.Tensor]:
        """Returns the states that predict each example's target, from one row."""
        texts = [e["history"] + e[prompt] + e["target"][:-1] for e in examples]
        row = max(texts, key=len)
        assert all(row[: len(text)] == text for text in texts)
        self._model.set_adapter(role)
        ids = torch.tensor([row], device=self._model.device)
        (hidden,) = self._model.model(ids, use_cache=False).last_hidden_state
        return [hidden[: len(t)][-len(e["target"]) :] for e, t in zip(examples, texts, strict=True)]


def _weights(example: Example) -> list[float]:
    return example["weights"] or [1.0] * len(example["target"])


def measure(workload: Workload) -> Result:
    data, learner = workload["training"]["examples"], Learner(workload)
    losses, steps = dict.fromkeys(data, 0.0), len(next(iter(data.values())))

    def learn(part: int) -> None:
        for role, each in data.items():
            losses[role] += sum(learner.learn(role, step) for step in each[part::PARTS])

    def gradient_norm(role: str) -> float:
        gradients = [x.grad for x in learner.weights[role] if x.grad is not None]
        return torch.nn.utils.get_total_norm(gradients).item()

    _, warm_up = timed(learner.warm_up)
    seconds = [timed(partial(learn, part))[1] for part in range(PARTS)]
    return Result(
        rates=[steps / PARTS / each for each in seconds],
        outputs={r: {"loss": losses[r], "gradient_norm": gradient_norm(r)} for r in data},
        warm_up_seconds=warm_up,
        settings={
            **{lib.__name__: lib.__version__ for lib in (transformers, peft, torch)},
            "device": learner.weights[TEACHER][0].device.type,
            "attention": generation.ATTENTION,
        },
    )


if __name__ == "__main__":
    serve(measure)
