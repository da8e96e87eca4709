"""Acting with vLLM, with prefix caching and no adapters. It has not been run."""

from functools import partial

import vllm

from benchmarks.speed.protocol import Decision, Request, Result, Workload, serve, timed


def measure(workload: Workload) -> Result:
    model = vllm.LLM(workload["model"], dtype=workload["dtype"], enable_prefix_caching=True)

    def answer(requests: list[Request]) -> list[list[int]]:
        """The salt keeps the roles from sharing a cache, as different adapters would."""
        prompts = [{"prompt_token_ids": r["prompt"], "cache_salt": r["role"]} for r in requests]
        options = partial(vllm.SamplingParams, **workload["sampling"], ignore_eos=True)
        replies = model.generate(prompts, [options(max_tokens=r["tokens"]) for r in requests])
        return [list(reply.outputs[0].token_ids) for reply in replies]

    def act(step: list[Decision]) -> list[list[list[int]]]:
        phases = [answer(list(requests)) for requests in zip(*step, strict=True)]
        return [list(replies) for replies in zip(*phases, strict=True)]

    (_, warm_up), *repeats = (timed(partial(act, step)) for step in workload["acting"])
    return Result(
        rates=[len(ids) / seconds for ids, seconds in repeats],
        outputs=[ids for ids, _ in repeats],
        warm_up_seconds=warm_up,
        settings={"vllm": vllm.__version__, "device": "cuda"},
    )


if __name__ == "__main__":
    serve(measure)
