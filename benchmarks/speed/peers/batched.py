"""Acting with transformers, batched across episodes."""

from collections.abc import Sequence
from functools import partial

from benchmarks.speed.peers import generation
from benchmarks.speed.protocol import Request, serve

# A CPU gains little from a wide batch and pays for its padding, so similar lengths go together.
BATCH = {"cpu": 2, "cuda": 64}


def answer(model: generation.Model, requests: Sequence[Request]) -> generation.Replies:
    order = sorted(range(len(requests)), key=lambda i: len(requests[i]["prompt"]))
    size, replies = BATCH[model.device.type], {}
    for batch in (order[i : i + size] for i in range(0, len(order), size)):
        answers = generation.generate(model, [requests[i] for i in batch])
        replies.update(zip(batch, answers, strict=True))
    return [replies[i] for i in range(len(requests))]


if __name__ == "__main__":
    serve(partial(generation.measure, answer=answer, batch=BATCH))
