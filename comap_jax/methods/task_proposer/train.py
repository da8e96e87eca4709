"""How the solver and its tasks evolve together."""

import collections
import itertools
import random
from collections.abc import Iterator, Mapping, Sequence

from comap_jax.core import (
    POLICY,
    Config,
    Environment,
    Episode,
    FitConfig,
    Harness,
    NllLoss,
    Params,
    Policy,
    Record,
    RoleParams,
    Sections,
    StepExamples,
    UserError,
    metrics,
)
from comap_jax.methods.grpo import REFERENCE, Grpo, GrpoLoss, Rollout
from comap_jax.methods.task_proposer import rewards, writing
from comap_jax.methods.task_proposer.config import ProposerConfig
from comap_jax.methods.task_proposer.writing import Proposal, Proposer, Tag

_RECENT, _POOL = 512, 256  # The failures and the scored tasks that are remembered.
_CANDIDATES = 32  # Generated tasks that selection looks at, for each that it takes.
_REHEARSAL = 4  # Each round of imitation repeats one lesson in so many: else writing is forgotten.

Groups = dict[str, list[Rollout]]
TrainingSet = Sequence[Sequence[StepExamples]]


class TaskProposer(Grpo):
    """GRPO on tasks that are written, or selected, for the policy's recent failures."""

    sections: Sections = {"task_proposer": ProposerConfig}
    phrases = (writing.REQUEST,)

    def __init__(self, harness: Harness) -> None:
        super().__init__(harness)
        self.settings = self.config.task_proposer
        writes = harness.env.admits_tasks and not self.config.env.imagined
        self.source = self.settings.source or ("model" if writes else "selection")
        sampler = Policy(self.prompts, self.config.rl.temperature, on_policy=True)
        self.proposer = Proposer(sampler, self.examples)

    def warm_start(self, params: RoleParams) -> RoleParams:
        """The policy imitates, plays a little, and then also learns to write a task for a tag."""
        h, settings, policy = self.harness, self.settings, super().warm_start(params)[POLICY]
        if self.source == "generator":
            return dict.fromkeys(params, policy)
        tasks = h.training_tasks(max(settings.lessons, settings.probes))
        probed = self.collect("probes", {POLICY: policy}, tasks[: settings.probes])
        self.note_failures(probed)
        if self.source == "model" and settings.lessons:
            played = {episode.task_id: episode for episode in probed}
            tags = {t: Tag.of(h.env, t, played.get(t)) for t, _ in tasks[: settings.lessons]}
            policy = self.imitate("lessons", policy, (), tags, self.config.warm_start.policy)
        return dict.fromkeys(params, policy)

    def train_round(self, number: int, params: RoleParams) -> RoleParams:
        """Each iteration finds tasks, plays them, scores them, and updates both roles at once."""
        h, rl, settings, policy = self.harness, self.config.rl, self.settings, params[POLICY]
        learner, (loss, has_reference) = h.on_one_curve(), self.losses(self.config)[POLICY]
        reference = params[REFERENCE] if has_reference else None
        direction = self.reference_gradient(policy) if _is_aligned(settings) else None
        best: dict[str, Tag] = {}
        for i in range(rl.iterations):
            generated = self.choose_tasks(random.Random(h.seed("tasks", i)))
            found, proposals, row = self.find_tasks(i, policy, len(generated))
            tasks = list(dict.fromkeys([*found, *generated]))[: len(generated)]
            groups = self.play("rollouts", i, policy, tasks)
            rollouts = list(itertools.chain(*groups.values()))
            solved = {task: self.group_examples(group) for task, group in groups.items()}
            self.rank(scores := self.score(policy, direction, groups, solved))
            self.note_failures([r.episode for r in rollouts if r.episode.task_id not in found])
            row |= self.review(i, {POLICY: policy}, rollouts)
            row |= {"task_reward": metrics.mean(scores.values())} if scores else {}
            h.log({"phase": "experience", "step": i + 1, **row})
            self.warn_if_tied(rollouts)
            if settings.update == "imitation":
                self.keep_wins(groups)
                best |= writing.best_of(proposals, scores)
                continue
            written = (self.proposer.reinforced(g, scores, settings.weight) for g in proposals)
            if data := [*itertools.chain(*solved.values()), *filter(None, written)]:
                policy = learner.fit("policy", policy, data, loss, rl, reference)
        if settings.update == "imitation":
            wins = list(map(Episode.from_json, self.memory.get("_shortest_wins", {}).values()))
            rehearsed = h.training_tasks(settings.lessons // _REHEARSAL if best else 0)
            best |= {task: Tag.of(h.env, task) for task, _ in rehearsed}
            policy = self.imitate("policy", policy, wins, best, rl)
        return {POLICY: policy}

    def imitate(
        self,
        phase: str,
        policy: Params,
        wins: Sequence[Episode],
        lessons: Mapping[str, Tag],
        fit: FitConfig,
    ) -> Params:
        """Learns to play as in the demonstrations and `wins`, and to write some tasks."""
        data = list(map(self.examples.actions, [*self.harness.imitable, *wins]))
        data += ([[self.proposer.lesson(tag, task)]] for task, tag in lessons.items())
        return self.harness.fit(phase, policy, data, NllLoss(), fit)

    def keep_wins(self, groups: Groups) -> None:
        """Keeps the shortest win of each task that is sometimes lost."""
        for task, group in groups.items():
            if 0 < len(wins := [r.episode for r in group if r.episode.success]) < len(group):
                shortest = min(wins, key=lambda episode: len(episode.steps))
                self.memory.setdefault("_shortest_wins", {})[task] = shortest.to_json()

    def find_tasks(
        self, iteration: int, policy: Params, count: int
    ) -> tuple[list[str], list[Sequence[Proposal]], Record]:
        """Returns the best tasks so far, new ones for recent failures, and all that was written."""
        h, settings = self.harness, self.settings
        if self.source == "generator" or not self.memory.get("weaknesses"):
            return [], [], {}
        rng, wanted = random.Random(h.seed("tags", iteration)), round(settings.new * count)
        allowed = {*h.env.tasks("train"), *self.memory.get("_written", ())}  # Not another game's.
        best = [task for task in self.memory.get("best_tasks", ()) if task in allowed]
        best = best[: round(settings.replay * count)]
        tags = [Tag(*tag) for tag in rng.choices(self.memory["weaknesses"], k=wanted)]
        if self.source == "selection" or not tags:
            return best + self.select(tags, rng), [], {}

        size, known = settings.proposals, self.memory.setdefault("_written", [])
        asked = [tag for tag in tags[:: writing.PLAYED] for _ in range(size)]
        write = self.proposer.propose
        written = h.annotate("proposals", {POLICY: policy}, asked, write, Proposal, iteration)
        written = writing.refuse_duplicates(written, set(known))
        groups: list[Sequence[Proposal]] = [written[i:][:size] for i in range(0, len(asked), size)]
        known += (new := [task for g in groups for task in writing.shortlist(g)][:wanted])
        if not new:
            h.warn(f"No written task was admitted. Of the first: {written[0].refusal}.")
        return best + new, groups, writing.shares(written) | {"written_share": len(new) / count}

    def select(self, tags: Sequence[Tag], rng: random.Random) -> list[str]:
        """Returns generated tasks of the tags' kinds."""
        env, wanted = self.harness.env, collections.Counter(tag.kind for tag in tags)
        every, chosen = env.tasks("train"), list[str]()
        for task in rng.sample(every, min(_CANDIDATES * len(tags), len(every))):
            if wanted[kind := Tag.of(env, task).kind] > 0:
                wanted[kind] -= 1
                chosen.append(task)
        return chosen

    def play(self, phase: str, iteration: int, policy: Params, tasks: Sequence[str]) -> Groups:
        rollouts = self.play_groups(phase, iteration, policy, tasks)
        return {t: list(g) for t, g in itertools.groupby(rollouts, lambda r: r.episode.task_id)}

    def advantages(self, group: Sequence[Rollout]) -> list[list[float]]:
        episodes = [rollout.episode for rollout in group]
        each = rewards.solver_advantages(episodes, self.harness.env)
        return [[a] * len(episode.steps) for a, episode in zip(each, episodes, strict=True)]

    def reference_gradient(self, policy: Params) -> Params | None:
        """Returns the solver's gradient on held-out tasks, from which it never learns."""
        h, settings = self.harness, self.settings
        tasks = h.env.tasks(settings.reference_split)[: settings.reference_tasks]
        groups = self.play("reference", 0, policy, tasks).values()
        data = [each for group in groups for each in self.group_examples(group)]
        if not _teaches(data):
            h.warn("Every reference task is tied, so all tasks of this round align by 0.")
            return None
        (gradient,) = self._gradients("reference_gradient", policy, [data])
        return gradient

    def score(
        self,
        policy: Params,
        direction: Params | None,
        groups: Groups,
        solved: Mapping[str, TrainingSet],
    ) -> dict[str, float]:
        """Returns each task's reward. One whose rollouts tie has no gradient, and aligns by 0."""
        if self.source == "generator":
            return {}
        if (reward := self.settings.reward) != "alignment":
            wins = {t: sum(r.episode.success for r in g) / len(g) for t, g in groups.items()}
            return {task: rewards.by_success(reward, rate) for task, rate in wins.items()}
        untied = {t: data for t, data in solved.items() if direction is not None and _teaches(data)}
        gradients = self._gradients("alignment", policy, list(untied.values()))
        cosines = [float(rewards.cosine(gradient, direction)) for gradient in gradients]
        return dict.fromkeys(groups, 0.0) | dict(zip(untied, cosines, strict=True))

    def note_failures(self, episodes: Sequence[Episode]) -> None:
        """Takes the game's own tasks alone: else the tags drift to whatever is easy to write."""
        tags = (Tag.of(self.harness.env, e.task_id, e) for e in episodes if not e.success)
        failures = [*self.memory.get("weaknesses", ()), *(list(tag) for tag in tags if tag.failure)]
        self.memory["weaknesses"] = failures[-_RECENT:]

    def rank(self, scores: Mapping[str, float]) -> None:
        """Keeps the tasks with the highest latest scores, and of equal ones the newer."""
        pool = {**scores, **self.memory.get("best_tasks", {}), **scores}
        best = sorted(pool, key=pool.__getitem__, reverse=True)[:_POOL]
        self.memory["best_tasks"] = {task: pool[task] for task in best}

    @classmethod
    def validate(cls, config: Config, env: Environment) -> None:
        settings = config.task_proposer
        if settings.source == "model" and not env.admits_tasks:
            raise UserError(
                f"{env.name} admits no written task: set task_proposer.source to selection."
            )
        env.check(settings.reference_split)

    @classmethod
    def privileges(cls, config: Config) -> list[str]:
        settings = config.task_proposer
        reference = [f"gradients on {settings.reference_split}"] * _is_aligned(settings)
        return ["reward", "hidden progress", *reference]

    def _gradients(self, phase: str, policy: Params, sets: list[TrainingSet]) -> Iterator[Params]:
        rl = self.config.rl
        loss = GrpoLoss(rl.clip_low, rl.clip_high, 0.0, rl.temperature)
        return self.harness.gradients(phase, policy, sets, loss)


def _is_aligned(settings: ProposerConfig) -> bool:
    return settings.source != "generator" and settings.reward == "alignment"


def _teaches(data: TrainingSet) -> bool:
    return any(example.value for episode in data for step in episode for example in step)
