"""Turns the sides' results into ratios."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.speed.agreement import compare

Record = dict[str, Any]
RATIOS = {
    "acting_vs_stepwise": ("ours.acting", "peers.stepwise", 8.0),
    "acting_vs_batched": ("ours.acting", "peers.batched", 5.0),
    "acting_vs_llama_cpp": ("ours.acting", "peers.llama_cpp", 1.0),
    "decode_vs_tunix": ("ours.decoding", "peers.tunix_sampler", 1.2),
    "training_vs_peft": ("ours.training", "peers.peft_rows", 5.0),
}
"""Our side, the peer's, and the target."""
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
    if acting := sides.get("ours.acting"):
        react, kept = (acting["details"][k] for k in ("react_rates", "rates_when_p_ends_the_step"))
        figures["comap_step_over_react_step"] = _ratio(react, acting["rates"])
        figures["comap_step_over_react_step_when_p_ends_it"] = _ratio(react, kept)
    return figures


def rate(repeats: Sequence[float]) -> float:
    """Repeats hold equally many steps, so this is all the work over all the time."""
    return statistics.harmonic_mean(repeats)


def _on_cpu(side: Record) -> bool:
    return side.get("settings", {}).get("device", "cpu") == "cpu"


def _ratio(ours: Sequence[float], theirs: Sequence[float]) -> Record:
    """The spread sets the worst repeat of one side against the best of the other."""
    spread = [min(ours) / max(theirs), max(ours) / min(theirs)]
    return {"ratio": rate(ours) / rate(theirs), "spread": spread}
