"""Acting with transformers' `generate`, and a cache that is kept for each episode and role."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
import transformers

from benchmarks.speed.peers import generation
from benchmarks.speed.protocol import Request, Result, Workload, serve
from comap_jax.data.tokens import shared_length

BATCH = {"cpu": 1, "cuda": 64}
"""A CPU gains less from a batch than it pays for padding.

There is no prompt lookup: with a kept cache, transformers 5.27 then gives other replies slowly.
"""


class Conversations:
    """One role's texts, a row for each episode. A dropped branch is masked, or else cut off."""

    def __init__(self, model: generation.Model, rows: int) -> None:
        self._model, self._cache = model, transformers.DynamicCache(config=model.config)
        self._ids = torch.zeros((rows, 0), dtype=torch.long)
        """What the cache holds. Masked tokens are negative."""

    @torch.inference_mode()
    def answer(self, requests: Sequence[Request]) -> generation.Replies:
        new = []
        for row, request in zip(self._ids, requests, strict=True):
            (held,) = (row >= 0).nonzero(as_tuple=True)
            known = shared_length(row[held].tolist(), request["prompt"][:-1])
            row[held[known:]] = -1
            new.append(torch.tensor(request["prompt"][known:]))
        kept = max((self._ids >= 0).any(0).nonzero().flatten().tolist(), default=-1) + 1
        if dropped := self._ids.shape[1] - kept:
            self._cache.crop(-dropped)

        width = max(map(len, new))
        padded = torch.stack([F.pad(ids, (width - len(ids), 0), value=-1) for ids in new])
        ids = torch.cat([self._ids[:, :kept], padded], dim=1)
        replies = generation.extend(self._model, ids, requests, past_key_values=self._cache)
        self._ids = torch.cat([ids, replies[:, :-1]], dim=1)
        return generation.trimmed(replies, requests)


def measure(workload: Workload) -> Result:
    kept: dict[tuple[str, int], Conversations] = {}

    def answer(model: generation.Model, requests: Sequence[Request]) -> generation.Replies:
        size, replies = BATCH[model.device.type], []
        for start in range(0, len(requests), size):
            batch = requests[start : start + size]
            if (key := (batch[0]["role"], start)) not in kept:
                kept[key] = Conversations(model, len(batch))
            replies += kept[key].answer(batch)
        return replies

    return generation.measure(workload, answer, fills_caches=True, batch=BATCH)


if __name__ == "__main__":
    serve(measure)
