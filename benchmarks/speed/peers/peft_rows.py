"""Training with peft in the authors' way: one row for each role and decision step.

All of a step's terms share that row. An update takes minutes, so each repeat is a part of it, with
histories of all lengths. It is spared dropout and the optimiser.
"""

from functools import partial

import torch

from benchmarks.speed.peers.lora import TEACHER, Example, Learner, text
from benchmarks.speed.protocol import Result, Workload, serve, timed

PARTS = 4


def measure(workload: Workload) -> Result:
    data, learner = workload["training"]["examples"], Learner(workload)
    losses, steps = dict.fromkeys(data, 0.0), len(next(iter(data.values())))
    lengths: list[int] = []

    def read(role: str, examples: list[Example], prompt: str) -> list[torch.Tensor]:
        texts = [text(e, prompt) for e in examples]
        row = max(texts, key=len)
        assert all(row[: len(each)] == each for each in texts)
        lengths.append(len(row))
        hidden = learner.read(role, dropout=False, input_ids=torch.tensor(row))
        return [hidden[: len(t)][-len(e["target"]) :] for e, t in zip(examples, texts, strict=True)]

    def learn(part: int) -> None:
        for role, step in ((r, step) for r in data for step in data[r][part::PARTS]):
            with torch.no_grad():
                examples = [e for e in step if e["teacher_prompt"]]
                taught = read(TEACHER, examples, "teacher_prompt") if examples else []
            loss = learner.loss(role, step, read(role, step, "prompt"), taught)
            loss.backward()
            losses[role] += loss.item()

    _, warm_up = timed(lambda: learner.read(TEACHER, False, input_ids=torch.arange(64)))
    seconds = [timed(partial(learn, part))[1] for part in range(PARTS)]
    return Result(
        rates=[steps / PARTS / each for each in seconds],
        outputs={r: {"loss": losses[r], "gradient_norm": learner.gradient_norm(r)} for r in data},
        warm_up_seconds=warm_up,
        settings=learner.settings(),
        details={"tokens_per_decision_step": sum(lengths) / steps},
    )


if __name__ == "__main__":
    serve(measure)
