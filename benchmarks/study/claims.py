"""The paper's claims, each as a difference that should be above zero."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from benchmarks.study.records import AGENT, Row
from comap_jax.evaluation.comparison.intervals import Estimate, difference, t_margin


class Claim(NamedTuple):
    words: str
    papers: tuple[float, ...]
    """With Qwen3-4B and 8B, in hundredths, where the paper's figure is known."""
    other: str
    """The row that COMAP is held against."""
    measure: Callable[[Row, Row], Estimate]
    own: str = "comap_few"


def over_seeds(values: Float[np.ndarray, " seeds"]) -> Estimate:
    margin = t_margin(values)
    return Estimate(values.mean(), values.mean() - margin, values.mean() + margin)


def success(ours: Row, theirs: Row, way: str = AGENT) -> Estimate:
    return difference(ours.won(), theirs.won(way), same_seeds=True)


def _over_drafts(ours: Row, _: Row) -> Estimate:
    return success(ours, ours, "drafts")


def _over_drafts_by_seed(ours: Row, _: Row) -> Estimate:
    return over_seeds(ours.figure("success_rate") - ours.figure("draft_only_success_rate"))


def _delta_f1(ours: Row, theirs: Row) -> Estimate:
    """On the held-out transitions, which are the same for both."""
    return over_seeds(ours.held_out("delta_f1") - theirs.held_out("delta_f1"))


def _nll(ours: Row, theirs: Row) -> Estimate:
    return over_seeds(theirs.figure("change_nll") - ours.figure("change_nll"))


def _revisions(ours: Row, _: Row) -> Estimate:
    """After the last round, with the config's thresholds: a calibrated gate may never revise."""
    return over_seeds(ours.figure("brp", -2) - ours.figure("hrr", -2))


def _adoption(ours: Row, _: Row) -> Estimate:
    return over_seeds(ours.figure("adoption_ratio") - ours.figure("adoption_ratio", 0))


_REFLECTION = "Reflection helps: success over drafts alone"
CLAIMS = [
    Claim("It beats ITP_R: success", (8.6, 2.6), "itp_r", success),
    Claim("It beats ReAct, here `sft`: success", (17.7, 16.9), "sft", success, own="comap"),
    Claim("It beats ReAct, here `sft`: success", (17.7, 16.9), "sft_few", success),
    Claim(_REFLECTION, (), "comap", _over_drafts, own="comap"),
    Claim(_REFLECTION, (), "comap_few", _over_drafts_by_seed),
    Claim("It needs the future state: success", (9.8, 24.1), "no_future_state", success),
    Claim("The gates help: success", (), "no_gates", success),
    Claim("The world model must learn on: Delta-F1", (26.9, 29.1), "frozen_world_model", _delta_f1),
    Claim("Self-distillation helps: Delta-F1", (9.4, 6.3), "no_distillation", _delta_f1),
    Claim("Self-distillation helps: fall in change NLL", (57, 42), "no_distillation", _nll),
    Claim("Revisions help more than they harm: BRP less HRR", (84,), "comap", _revisions, "comap"),
    Claim("Adoption of imagined states rises", (), "comap", _adoption, own="comap"),
]


def verdict(ours: Estimate, papers: tuple[float, ...]) -> str:
    """A claim fails if the interval neither shows an effect nor leaves room for the paper's."""
    if ours.low > 0:
        return "Reproduced at this scale"
    refuted = 100 * ours.high < min(papers, default=0)
    return "Not reproduced" if refuted else "Undecided"


def measured(claim: Claim, rows: Mapping[str, Row]) -> Estimate | None:
    """There is no figure until both rows have run, nor of revisions if a seed made none."""
    ours, theirs = rows[claim.own], rows[claim.other]
    found = claim.measure(ours, theirs) if ours and theirs else None
    return None if found is None or np.isnan(found.mean) else found
