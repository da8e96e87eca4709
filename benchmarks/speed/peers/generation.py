"""Acting with transformers' `generate`, which keeps no cache between requests."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import transformers

from benchmarks.speed.protocol import Decision, Request, Result, Workload, timed

Model = transformers.PreTrainedModel
Replies = list[list[int]]
ATTENTION = "sdpa"


def measure(
    workload: Workload, answer: Callable[[Model, Sequence[Request]], Replies], **settings: Any
) -> Result:
    """Times `answer` on the episodes' drafts, then their imagines, then their reflects."""
    model = load(workload)

    def act(step: list[Decision]) -> list[Replies]:
        phases = [answer(model, requests) for requests in zip(*step, strict=True)]
        return [list(replies) for replies in zip(*phases, strict=True)]

    _, warm_up = timed(lambda: generate(model, [Request(role="", prompt=[0] * 8, tokens=2)]))
    repeats = [timed(partial(act, step)) for step in workload["acting"][1:]]
    return Result(
        rates=[len(ids) / seconds for ids, seconds in repeats],
        outputs=[ids for ids, _ in repeats],
        warm_up_seconds=warm_up,
        settings={
            "transformers": transformers.__version__,
            "torch": torch.__version__,
            "device": model.device.type,
            "attention": ATTENTION,
            **settings,
        },
    )


def load(workload: Workload) -> Model:
    torch.set_num_threads(workload["threads"])
    model = transformers.AutoModelForCausalLM.from_pretrained(
        workload["model"], dtype=workload["dtype"], attn_implementation=ATTENTION
    )
    # The folder's own settings would add stop tokens, and perhaps sampling and penalties.
    model.generation_config = transformers.GenerationConfig(do_sample=False, pad_token_id=0)
    return model.to("cuda" if torch.cuda.is_available() else "cpu")


@torch.inference_mode()
def generate(model: Model, requests: Sequence[Request], **options: Any) -> Replies:
    """One batch, padded on the left. It runs until its longest reply is complete."""
    longest = max(len(request["prompt"]) for request in requests)
    rows = [[-1] * (longest - len(request["prompt"])) + request["prompt"] for request in requests]
    ids = torch.tensor(rows, device=model.device)
    output = model.generate(
        ids.clamp(min=0),
        attention_mask=(ids >= 0).long(),
        max_new_tokens=max(request["tokens"] for request in requests),
        **options,
    )
    replies = output[:, longest:].tolist()
    return [reply[: request["tokens"]] for reply, request in zip(replies, requests, strict=True)]
