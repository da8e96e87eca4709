"""Plain batched decoding: one token for each pass, and nothing kept between repeats."""

import jax

from benchmarks.speed.ours.compilation import compile_seconds, steady
from benchmarks.speed.protocol import Result, Workload, serve, timed
from comap_jax import load_model


def measure(workload: Workload) -> Result:
    decoding = workload["decoding"]
    prompts, tokens = decoding["prompts"], decoding["tokens"]
    model = load_model(decoding["model"], workload["dtype"])

    def generate() -> list[list[int]]:
        return model.generate(prompts, tokens, stop_ids=())

    outputs, warm_up = timed(generate)
    return Result(
        rates=[len(prompts) * tokens / steady(generate)[1] for _ in range(decoding["repeats"])],
        outputs=outputs,
        warm_up_seconds=warm_up,
        settings={"jax": jax.__version__, "device": jax.default_backend()},
        details={"compile_seconds": compile_seconds()},
    )


if __name__ == "__main__":
    serve(measure)
