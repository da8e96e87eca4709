"""The study's tables, in Markdown. Rates and their differences are in hundredths."""

from collections.abc import Iterable, Mapping, Sequence

from benchmarks.study import claims
from benchmarks.study.records import AGENT, SPLITS, Row
from comap_jax.evaluation.comparison.intervals import Estimate, difference, rate

Rows = Mapping[str, Row]
_WAYS = {
    "drafts": "Drafts alone",
    AGENT: "**Lookahead**",
    "other_step": "With another step's prediction",
    "no_candidates": "No candidates, and a fixed gate",
    "depth_2": "Two steps deep",
}


def main(rows: Rows) -> str:
    lines = []
    for name, row in filter(lambda item: item[1], rows.items()):
        comap = rows["comap" if name in ("comap", "sft") else "comap_few"]
        lead = _signed(claims.success(comap, row)) if comap and comap is not row else ""
        rates = [_plain(rate(row.won(splits=[split]))) for split in SPLITS]
        tokens = f"{row.cost('trained_tokens') / 1e6:.2f}M"
        lines.append([f"`{name}`", f"{row.demonstrations:,}", *rates, lead, tokens])
    titles = "Demonstrations", "Seen", "Unseen", "COMAP's lead", "Trained tokens"
    table = _table(["Method", *titles], lines)
    missing = ", ".join(f"`{name}`" for name, row in rows.items() if not row)
    return f"{table}\n\nNot yet run with all three seeds: {missing}." if missing else table


def lookahead(row: Row) -> str:
    drafts, extra = row.won("drafts"), row.tokens() - row.tokens("drafts")
    ways = _WAYS | {way: f"Selective, `sure={way[5:]}`" for way in row.ways if "sure_" in way}
    lines = [
        [
            words,
            *(f"{100 * row.won(way, [split]).mean():.1f}" for split in SPLITS),
            "" if way == "drafts" else _signed(difference(row.won(way), drafts, same_seeds=True)),
            "" if way == AGENT else _signed(claims.success(row, row, way)),
            f"{row.tokens(way):,.0f}",
            f"{(row.tokens(way) - row.tokens('drafts')) / extra:.0%}",
        ]
        for way, words in ways.items()
    ]
    titles = "Gain over drafts", "Lookahead's lead", "Tokens in an episode", "Of the extra tokens"
    return _table(["The same weights", "Seen", "Unseen", *titles], lines)


def stages(row: Row) -> str:
    rates = "success_rate", "draft_only_success_rate", "adoption_ratio", "delta_f1"
    lines = [
        [
            f"`{stage}`",
            *(f"{100 * row.figure(key, i).mean():.1f}" for key in rates),
            f"{100 * row.held_out('delta_f1', i).mean():.1f}",
        ]
        for i, stage in enumerate(row.stages)
    ]
    rises = [f("delta_f1") - f("delta_f1", 0) for f in (row.figure, row.held_out)]
    lines.append(["Last less first", "", "", "", *(_signed(claims.over_seeds(x)) for x in rises)])
    titles = "Success", "Drafts alone", "Adoption", "Delta-F1 on-policy", "Delta-F1 held out"
    return _table(["After", *titles], lines)


def verdicts(rows: Rows) -> str:
    lines = [
        [
            claim.words,
            f"{rows[claim.own].demonstrations:,}" if ours else "",
            ", ".join(f"{figure:+g}" for figure in claim.papers) or "Not known",
            _signed(ours) if ours else "No figure yet",
            claims.verdict(ours, claim.papers) if ours else "Undecided",
        ]
        for claim, ours in ((claim, claims.measured(claim, rows)) for claim in claims.CLAIMS)
    ]
    return _table(["Claim about COMAP", "Demonstrations", "The paper", "Ours", "Verdict"], lines)


def _plain(x: Estimate) -> str:
    return "{:.1f} ({:.1f} to {:.1f})".format(*(100 * value for value in x))


def _signed(x: Estimate) -> str:
    text = "{:+.1f} ({:.1f} to {:.1f})".format(*(100 * value for value in x))
    return text.replace("-", "\N{MINUS SIGN}")


def _table(titles: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(cells)} |" for cells in (titles, *lines))
    return "\n".join([head, "|---" * len(titles) + "|", *body])
