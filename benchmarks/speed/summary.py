"""Turns the sides' results into ratios."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.speed.agreement import compare

Record = dict[str, Any]
RATIOS = {
    "acting_vs_cached": ("ours.acting", "peers.cached", 1.5),
    "acting_vs_llama_cpp": ("ours.acting", "peers.llama_cpp", 1.25),
    "acting_vs_vllm": ("ours.acting", "peers.vllm_engine", None),
    "decode_vs_tunix": ("ours.decoding", "peers.tunix_sampler", 2.0),
    "training_vs_peft_trees": ("ours.training", "peers.peft_trees", 1.1),
    "acting_vs_stepwise": ("ours.acting", "peers.stepwise", 8.0),
    "acting_vs_batched": ("ours.acting", "peers.batched", 5.0),
    "training_vs_peft": ("ours.training", "peers.peft_rows", 5.0),
}
"""Our side, the peer's, and the target. The last three reread the history, as the authors do."""
PEAK_SHARE = 0.6


def summarise(sides: Mapping[str, Record], dtype: str) -> Record:
    """Holds every figure whose sides have run, on the same kind of device."""
    figures = {}
    for key, (ours, theirs, target) in RATIOS.items():
        if ours in sides and theirs in sides and _on_cpu(sides[ours]) == _on_cpu(sides[theirs]):
            agreement = compare(sides[ours]["outputs"], sides[theirs]["outputs"], dtype)
            ratio = _ratio(sides[ours]["rates"], sides[theirs]["rates"])
            figures[key] = {**ratio, "target": target, **agreement}
    if (training := sides.get("ours.training")) and "peak" in sides:
        flops = [r * training["details"]["flops_per_decision_step"] for r in training["rates"]]
        share = _ratio(flops, sides["peak"]["rates"])
        figures["training_share_of_peak"] = {**share, "target": PEAK_SHARE}
    if (acting := sides.get("ours.acting")) and "react_rates" in acting["details"]:
        react, kept = (acting["details"][k] for k in ("react_rates", "rates_when_p_ends_the_step"))
        figures["comap_step_over_react_step"] = _ratio(react, acting["rates"])
        figures["comap_step_over_react_step_when_p_ends_it"] = _ratio(react, kept)
    return figures


def tokens_per_second(sides: Mapping[str, Record]) -> dict[str, float]:
    """Those that a side generates in acting, or reads in training."""
    counts = {
        name: s.get("details", {}).get("tokens_per_decision_step") for name, s in sides.items()
    }
    return {name: count * rate(sides[name]["rates"]) for name, count in counts.items() if count}


def rate(repeats: Sequence[float]) -> float:
    """Repeats hold equally many steps, so this is all the work over all the time."""
    return statistics.harmonic_mean(repeats)


def _on_cpu(side: Record) -> bool:
    return side.get("settings", {}).get("device", "cpu") == "cpu"


def _ratio(ours: Sequence[float], theirs: Sequence[float]) -> Record:
    """The spread sets the worst repeat of one side against the best of the other."""
    spread = [min(ours) / max(theirs), max(ours) / min(theirs)]
    return {"ratio": rate(ours) / rate(theirs), "spread": spread}
