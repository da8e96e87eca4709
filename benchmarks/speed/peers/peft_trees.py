"""Training with peft on our own token trees, through positions and an attention mask.

It has no padding and recomputes nothing. Its trees are laid out before the clock starts.
"""

from typing import NamedTuple

import torch

from benchmarks.speed.peers.lora import TEACHER, Example, Learner, text
from benchmarks.speed.protocol import Result, Workload, serve, timed
from comap_jax.data.trees import lay_out


class Tree(NamedTuple):
    inputs: dict[str, torch.Tensor]
    sources: list[list[int]]


def grow(examples: list[Example], prompt: str, device: torch.device) -> Tree:
    paths = [tuple(text(e, prompt)) for e in examples]
    layout = lay_out(paths, [len(e["target"]) for e in examples])
    tokens, positions, ends = (torch.tensor(x, device=device) for x in layout[:3])
    index = torch.arange(len(tokens), device=device)
    mask = (index <= index[:, None]) & (index[:, None] < ends)
    inputs = {"input_ids": tokens, "position_ids": positions, "attention_mask": mask[None]}
    return Tree(inputs, layout.sources)


def measure(workload: Workload) -> Result:
    training, learner = workload["training"], Learner(workload)
    data = {role: [e for step in each for e in step] for role, each in training["examples"].items()}
    steps, device = len(next(iter(training["examples"].values()))), learner.model.device
    students = {role: grow(examples, "prompt", device) for role, examples in data.items()}
    teachers = {
        role: grow(taught, "teacher_prompt", device)
        for role, examples in data.items()
        if (taught := [e for e in examples if e["teacher_prompt"]])
    }
    optimizers = {role: torch.optim.AdamW(learner.weights[role], 2e-5, fused=True) for role in data}

    def read(role: str, tree: Tree, dropout: bool) -> list[torch.Tensor]:
        hidden = learner.read(role, dropout, **tree.inputs)
        wanted = hidden[[token for sources in tree.sources for token in sources]]
        return list(wanted.split([len(sources) for sources in tree.sources]))

    def update(role: str, dropout: bool) -> dict[str, float]:
        with torch.no_grad():
            taught = read(TEACHER, teachers[role], False) if role in teachers else []
        loss = learner.loss(role, data[role], read(role, students[role], dropout), taught)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(learner.weights[role], 1.0)
        optimizers[role].step()
        optimizers[role].zero_grad()
        if taught:
            with torch.no_grad():
                torch._foreach_lerp_(learner.weights[TEACHER], learner.weights[role], 0.01)
        return {"loss": loss.item(), "gradient_norm": norm.item()}

    def repeat() -> list[dict[str, float]]:
        return [update(role, dropout=True) for role in data for _ in range(training["updates"])]

    outputs, warm_up = timed(lambda: {role: update(role, dropout=False) for role in data})
    tokens = sum(len(tree.inputs["input_ids"]) for tree in (*students.values(), *teachers.values()))
    return Result(
        rates=[training["updates"] * steps / timed(repeat)[1] for _ in range(training["repeats"])],
        outputs=outputs,
        warm_up_seconds=warm_up,
        settings=learner.settings(),
        details={"tokens_per_decision_step": tokens / steps},
    )


if __name__ == "__main__":
    serve(measure)
