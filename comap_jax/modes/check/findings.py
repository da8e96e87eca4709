"""Puts a trial into words: its figures, the projected time, and what looks wrong."""

import collections
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from comap_jax.core import Episode, PromptBuilder
from comap_jax.core.agent import DRAFTS, IMAGINED, RATIONALES, REFINED, REFLECTIONS
from comap_jax.errors import printable
from comap_jax.evaluation.metrics import rejections
from comap_jax.modes.check.harness import STEPS
from comap_jax.modes.check.trial import Trial
from comap_jax.schema import Config

_LIMITS = {
    DRAFTS: "prompt.max_action_tokens",
    IMAGINED: "prompt.max_observation_tokens",
    REFLECTIONS: "prompt.max_reflection_tokens",
    RATIONALES: "prompt.max_reflection_tokens",
    REFINED: "prompt.max_action_tokens",
}
_HIGH_NLL = 8.0  # Per token. SmolLM2-135M starts at 1.4 on ALFWorld, and blind guessing at 11.
_GIB = 2**30


class Share(NamedTuple):
    """A count out of a total, shown as a percentage with both numbers."""

    part: int
    whole: int

    @classmethod
    def of(cls, flags: Iterable[bool]) -> "Share":
        counts = collections.Counter(flags)
        return cls(counts[True], counts.total())

    def above(self, rate: float) -> bool:
        return self.part > rate * self.whole

    def below(self, rate: float) -> bool:
        return self.part < rate * self.whole

    def __str__(self) -> str:
        return f"{self.part / self.whole:.0%} ({self.part} of {self.whole})" if self.whole else "-"


class Counts(NamedTuple):
    """`parsed` and `cut` are by kind of reply."""

    parsed: dict[str, Share]
    rejected: Share
    cut: dict[str, Share]
    cut_observations: Share
    restarted: Share
    """Episodes, among the demonstrations: the trial's own are too short to tell."""
    won_demonstrations: Share


def count(trial: Trial) -> Counts:
    prompts, shown, replies = trial.prompts, trial.demonstrations, trial.found.replies
    by_kind = {kind: [reply for purpose, reply in replies if purpose == kind] for kind in _LIMITS}
    observations = [step.observation for e in (*trial.episodes, *shown) for step in e.steps]
    parsed = {
        kind: Share.of(bool(prompts.parse(reply.tokens).action) for reply in by_kind[kind])
        for kind in (DRAFTS, REFLECTIONS, REFINED)
        if by_kind[kind]
    }
    return Counts(
        parsed,
        Share.of(flag for e in trial.episodes for flag in rejections(e, prompts.env)),
        {kind: Share.of(r.stop is None for r in found) for kind, found in by_kind.items() if found},
        Share.of(_is_cut(prompts, text) for text in observations),
        Share.of(_restarts(prompts, episode) for episode in shown),
        Share.of(episode.success for episode in shown),
    )


def describe(config: Config, trial: Trial) -> str:
    counts, devices = count(trial), trial.devices
    fresh = "random weights" if config.model.from_scratch else "the pretrained weights"
    weights = f"the weights of {config.init_from}" if config.init_from else fresh
    sections = {
        f"Replies, in all phases, with {weights}": _aligned(
            [
                *((f"parse rate of {kind}", share) for kind, share in counts.parsed.items()),
                ("rejected actions", counts.rejected),
            ]
        ),
        "Truncations": _aligned(
            [
                *((f"{kind} cut", share) for kind, share in counts.cut.items()),
                ("observations cut", counts.cut_observations),
                ("demonstrations with a context restart", counts.restarted),
            ]
        ),
        "A sample step": _aligned(_sample(trial)),
        "First losses": _aligned(
            (activity, ", ".join(f"{term} {value:.3f}" for term, value in terms.items()))
            for activity, terms in trial.found.first_losses.items()
        ),
        "Peak memory": [_memory(trial)],
        "Decision steps per second": _aligned(
            (activity, f"{1 / rate:,.2f}" if rate else "-")
            for activity, rate in trial.found.rates.items()
        ),
        "Projected hours": _aligned(_hours(trial)),
        "The projection assumes": _bullets(_assumptions(trial)),
        "Warnings": _bullets(warnings(config, trial, counts)) or ["None."],
    }
    title = f"{config.model.name} on {config.env.name}, {len(devices)} x {devices[0].device_kind}"
    parts = ("\n  ".join([heading, *lines]) for heading, lines in sections.items())
    return printable("\n\n".join([f"\nTrial of {title}", *parts]))


def warnings(config: Config, trial: Trial, counts: Counts) -> Iterator[str]:
    pretrained = not config.model.from_scratch
    if pretrained or config.init_from:  # Random weights are expected to write nonsense.
        yield from _reply_warnings(config, counts)
    if counts.cut_observations.above(0.05):
        yield (
            f"{counts.cut_observations} of observations are cut, so the agent misses their ends. "
            "Raise prompt.max_observation_tokens, or set prompt.condense."
        )
    if counts.restarted.above(0.1):
        yield (
            f"{counts.restarted} of demonstrations outgrow the context and lose their oldest "
            "turns. Raise prompt.context_length, or set prompt.condense."
        )
    if counts.won_demonstrations.below(0.5):
        yield (
            f"Only {counts.won_demonstrations} of demonstrations are won. "
            "Look at env.max_steps, data.noise and data.demonstrations."
        )
    losses = (
        terms["imitation"] for terms in trial.found.first_losses.values() if "imitation" in terms
    )
    if pretrained and (nll := next(losses, 0)) > _HIGH_NLL:
        yield (
            f"An imitation loss of {nll:.1f} is high for a pretrained model. "
            "Its weights, tokenizer and chat template may not belong together."
        )
    peak, limit = trial.memory
    if limit and peak > 0.9 * limit:
        yield "Memory is over 90% full. Lower rollout.slots or train.rows, or use more devices."
    if pretrained and not config.model.url and trial.devices[0].platform == "cpu":
        yield "This ran on a CPU. If the machine has an accelerator, JAX did not find it."


def _reply_warnings(config: Config, counts: Counts) -> Iterator[str]:
    for kind, share in counts.parsed.items():
        if share.below(0.9):
            yield f"Only {share} of {kind} hold an action. See the sample, and prompt.thoughts."
    if counts.rejected.above(0.5):
        yield f"The game rejected {counts.rejected} of actions. Training must teach its commands."
    for kind, key in _LIMITS.items():
        if kind in counts.cut and counts.cut[kind].above(0.1):
            yield (
                f"{counts.cut[kind]} of {kind} reached {key} = {config.values[key]}. "
                "Raise it, unless the sample shows a model that rambles for want of training."
            )


def _is_cut(prompts: PromptBuilder, observation: str) -> bool:
    return prompts.encode_observation(observation) != prompts.chat.encode(
        prompts.shown(observation)
    )


def _restarts(prompts: PromptBuilder, episode: Episode) -> bool:
    return any(history.restarts for history, _, _ in prompts.replay(episode))


def _sample(trial: Trial) -> Iterator[tuple[str, str]]:
    """The first step of an episode, and the first draft as it was written."""
    for episode in sorted(trial.episodes, key=lambda e: e.steps[0].draft is None)[:1]:
        step = episode.steps[0]
        yield "task", repr(trial.prompts.shown(episode.initial_observation))
        yield "reply", repr(trial.prompts.chat.decode(step.draft_tokens or step.tokens or ()))
        for name in "draft", "imagined", "refined", "p", "q", "action", "observation":
            if (value := getattr(step, name)) is not None:
                yield name, f"{value:.2f}" if isinstance(value, float) else repr(value)


def _memory(trial: Trial) -> str:
    peak, limit = trial.memory
    if limit is None:
        return f"{peak / _GIB:.2f} GiB in this process"
    return f"{peak / _GIB:.2f} of {limit / _GIB:.2f} GiB on this host's fullest device"


def projected_seconds(trial: Trial, length: float) -> dict[str, float]:
    """By stage, if the agent's own episodes last `length` steps."""
    seconds = collections.defaultdict(float, start=trial.start_seconds)
    for stage, phase, steps, episodes in trial.found.work:
        seconds[stage] += (steps + episodes * length) * trial.found.rates[phase]
    return {**seconds, "in all": sum(seconds.values())}


def _hours(trial: Trial) -> Iterator[tuple[str, str]]:
    columns = [projected_seconds(trial, length) for length in trial.lengths.values()]
    yield "episodes last", "".join(f"{name:<24}" for name in trial.lengths).rstrip()
    for name in columns[0]:
        yield name, "".join(f"{_duration(column[name]):<24}" for column in columns).rstrip()


def _duration(seconds: float) -> str:
    hours = seconds / 3600
    return f"{hours:,.2f}" if hours >= 0.1 else f"{hours:.4f} ({seconds:.1f} s)"


def _assumptions(trial: Trial) -> Iterator[str]:
    lengths = " or ".join(f"{length:.1f}" for length in trial.lengths.values())
    yield f"Every episode lasts {lengths} steps. Each costs what the first {STEPS} did here."
    yield "Replies keep their length. A model that rambles here will play faster once trained."
    yield (
        "Checkpoints and held-out losses are left out, and so is "
        f"compilation, which took {trial.found.compilation.seconds:.0f} s here."
    )


def _aligned(rows: Iterable[tuple[str, object]]) -> list[str]:
    table = list(rows)
    width = max(len(name) for name, _ in [*table, ("", "")])
    return [f"{name:<{width}}  {value}" for name, value in table]


def _bullets(texts: Iterable[str]) -> Sequence[str]:
    return [
        line
        for text in texts
        for line in textwrap.wrap(text, 96, initial_indent="- ", subsequent_indent="  ")
    ]
