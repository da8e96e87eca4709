"""Acting with transformers' `generate`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import transformers

from benchmarks.speed.protocol import Decision, Request, Result, Workload, generated_per_step, timed

Model = transformers.PreTrainedModel
Replies = list[list[int]]
ATTENTION = "sdpa"


def measure(
    workload: Workload,
    answer: Callable[[Model, Sequence[Request]], Replies],
    fills_caches: bool = False,
    **settings: Any,
) -> Result:
    """Times `answer` on the episodes' drafts, then their imagines, then their reflects."""
    model = load(workload)
    torch.backends.cuda.enable_cudnn_sdp(False)  # It would build a plan for every new length.

    def act(step: list[Decision]) -> list[Replies]:
        phases = [answer(model, requests) for requests in zip(*step, strict=True)]
        return [list(replies) for replies in zip(*phases, strict=True)]

    first = (
        workload["acting"][0] if fills_caches else [[Request(role="", prompt=[0] * 8, tokens=2)]]
    )
    _, warm_up = timed(lambda: act(first))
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
        details={"tokens_per_decision_step": generated_per_step(workload)},
    )


def load(workload: Workload) -> Model:
    torch.set_num_threads(workload["threads"])
    model = transformers.AutoModelForCausalLM.from_pretrained(
        workload["model"], dtype=workload["dtype"], attn_implementation=ATTENTION
    )
    # The folder's own settings would add stop tokens, and perhaps sampling and penalties.
    sampling = workload["sampling"]
    options = {"do_sample": True, "top_k": 0, **sampling} if sampling["temperature"] else {}
    model.generation_config = transformers.GenerationConfig(**options, pad_token_id=0)
    return model.to("cuda" if torch.cuda.is_available() else "cpu")


@torch.inference_mode()
def generate(model: Model, requests: Sequence[Request], **options: Any) -> Replies:
    """One batch, padded on the left. It runs until its longest reply is complete."""
    longest = max(len(request["prompt"]) for request in requests)
    rows = [[-1] * (longest - len(request["prompt"])) + request["prompt"] for request in requests]
    return trimmed(extend(model, torch.tensor(rows), requests, **options), requests)


def extend(
    model: Model, ids: torch.Tensor, requests: Sequence[Request], **options: Any
) -> torch.Tensor:
    """Negative ids are masked. Returns the new ones."""
    ids = ids.to(model.device)
    output = model.generate(
        ids.clamp(min=0),
        attention_mask=(ids >= 0).long(),
        max_new_tokens=max(request["tokens"] for request in requests),
        **options,
    )
    return output[:, ids.shape[1] :].cpu()


def trimmed(replies: torch.Tensor, requests: Sequence[Request]) -> Replies:
    return [reply[: r["tokens"]] for reply, r in zip(replies.tolist(), requests, strict=True)]
