"""Acting with transformers, one request at a time."""

from collections.abc import Sequence
from functools import partial

from benchmarks.speed.peers import generation
from benchmarks.speed.protocol import Request, serve

# Replies often repeat the history, so guesses copied from it save steps. Each guess is checked.
OPTIONS = {"prompt_lookup_num_tokens": 6, "max_matching_ngram_size": 3}


def answer(model: generation.Model, requests: Sequence[Request]) -> generation.Replies:
    return [generation.generate(model, [request], **OPTIONS)[0] for request in requests]


if __name__ == "__main__":
    serve(partial(generation.measure, answer=answer, **OPTIONS))
