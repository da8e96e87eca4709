"""How both models learn: real steps teach the world model, and its imagined wins the policy."""

import dataclasses
import itertools
import random
from collections.abc import Iterable, Sequence

from comap_jax.core import (
    POLICY,
    WORLD_MODEL,
    Agent,
    Config,
    Environment,
    Episode,
    FitConfig,
    Harness,
    History,
    NllLoss,
    Params,
    Policy,
    Program,
    Record,
    RoleLoss,
    RoleParams,
    Sections,
    Source,
    StartingPoint,
    Step,
    UserError,
    WarmStartConfig,
    metrics,
)
from comap_jax.core.challenge import ChallengeConfig, challenger_wins
from comap_jax.core.warm_start import fit_policy
from comap_jax.methods.comap_search.config import ABLATIONS, ComapSearchConfig, LookaheadConfig
from comap_jax.methods.comap_search.search import SearchAgent
from comap_jax.methods.comap_search.world_model import (
    OutcomeLoss,
    OutcomeModel,
    ShuffledModel,
    ValueModel,
    step_values,
)
from comap_jax.methods.self_imitation import SelfImitation


class ComapSearch(SelfImitation):
    """Self-imitation whose buffer also holds the wins that search finds in a world model."""

    sections: Sections = {
        "warm_start": WarmStartConfig,
        "lookahead": LookaheadConfig,
        "challenge": ChallengeConfig,
        "comap_search": ComapSearchConfig,
    }
    ablations = ABLATIONS

    def __init__(self, harness: Harness) -> None:
        super().__init__(harness)
        ablated = set(self.config.method.ablations or ())
        self.imagines = _imagines(ablated)
        self.trains_world_model = "frozen_world_model" not in ablated
        self.reanalyses = self.imagines and "no_reanalysis" not in ablated
        usual = ShuffledModel if "shuffled_predictions" in ablated else OutcomeModel
        self.model_type = usual if self.imagines else ValueModel

    def train_round(self, number: int, params: RoleParams) -> RoleParams:
        """Plays with search, learns the real steps, searches again for free, and distils it all."""
        is_real = number <= self.config.self_imitation.rounds
        played = self.play(params) if is_real else []
        self.keep_wins(played)
        if self.trains_world_model and is_real:
            fit = self.config.comap_search.world_model
            trained = self.learn_steps(params[WORLD_MODEL], played, fit)
            if not self.config.challenge.episodes:
                params = params | {WORLD_MODEL: trained}
            elif challenger_wins(self, params, trained, self._as_remembered):
                params = params | {WORLD_MODEL: trained}
                self.memory.pop("_imagined", None)  # Only the old one has vouched for them.
        imagined = self.reanalyse(params, played) if self.reanalyses else []
        return params | {POLICY: self.imitate(params[POLICY], imagined)}

    def warm_start(self, params: RoleParams) -> RoleParams:
        """The policy imitates. The world model learns the demonstrations and the policy's play."""
        h, settings, policy = self.harness, self.config.warm_start, fit_policy(self, params[POLICY])
        played = super().play_batch({POLICY: policy}, h.training_tasks(settings.rollouts))
        self.keep_wins(played)
        start = policy if settings.joint else params[WORLD_MODEL]
        world = self.learn_steps(start, [*h.demonstrations, *played], settings.world_model)
        return {POLICY: policy, WORLD_MODEL: world}

    def learn_steps(self, weights: Params, episodes: Sequence[Episode], fit: FitConfig) -> Params:
        """Trains the world model on the latest real steps, and once more on new surprises."""
        h, settings, model = self.harness, self.config.comap_search, OutcomeModel(self.prompts)
        stored = [*self.memory.get("_real", ()), *(_with_outcomes(e).to_json() for e in episodes)]
        totals = itertools.accumulate(len(record["steps"]) for record in reversed(stored))
        self.memory["_real"] = stored[-max(sum(n <= settings.transitions for n in totals), 1) :]
        real = self.bootstrapped(weights, list(map(Episode.from_json, self.memory["_real"])))
        surprises = [[*map(self._surprised, e.steps)] for e in episodes[::-1][: len(real)]]
        passed, fit = self.passes(real, fit)
        forgets = self.config.lookahead.forget_rejected
        data = [model.transitions(episode, settings, self.imagines, forgets) for episode in passed]
        for surprised, steps in zip(surprises, data[::-1], strict=False):
            data += filter(None, [list(itertools.compress(steps, surprised))])
        loss = OutcomeLoss(model.heads, settings.max_entropy, settings.outcome_weight)
        return h.fit("world_model", weights, data, loss, fit)

    def bootstrapped(self, weights: Params, episodes: Sequence[Episode]) -> list[Episode]:
        """Gives each episode that was cut short the value of the state in which it stopped.

        That is what the world model expects of its last step, less that step's reward and its
        discount. Before the heads are trained, it is the mean return of all steps.
        """
        cut = {i: e for i, e in enumerate(episodes) if e.steps and "ended" not in e.steps[-1].info}
        if self.harness.stage == "warm_start":
            discount = self.config.comap_search.discount
            usual = metrics.mean(value for e in episodes for value in step_values(e, discount))
            values = [usual or 0.0] * len(cut)
        else:
            values = self.harness.annotate(
                "cut_states", {WORLD_MODEL: weights}, [*cut.values()], self._value_left, float
            )
        found = list(episodes)
        for (i, episode), value in zip(cut.items(), values, strict=True):
            *steps, last = episode.steps
            steps.append(dataclasses.replace(last, info=last.info | {"beyond": value}))
            found[i] = dataclasses.replace(episode, steps=tuple(steps))
        return found

    def reanalyse(self, params: RoleParams, played: Sequence[Episode]) -> list[Episode]:
        """Searches from real states with no real step, and returns the latest imagined wins.

        The states are the first observations of training tasks, and states of lost episodes.
        """
        h, settings = self.harness, self.config.comap_search
        lost = [
            (episode, t)
            for episode in (self._as_remembered(e) for e in played if not e.success)
            for t in range(len(episode.steps))
        ]
        lost = random.Random(h.seed("states")).sample(
            lost, min(settings.imagined_states, len(lost))
        )
        starts = [dataclasses.replace(episode, steps=episode.steps[:t]) for episode, t in lost]
        found = h.annotate("lost_states", params, starts, self.imagine_win, list[Episode])

        def from_start(task: str, observation: str) -> Program[list[Episode]]:
            return self.imagine_win(Episode(task, False, 0.0, observation, ()))

        tasks = h.training_tasks(settings.imagined_tasks)
        found += h.rollout("first_states", params, tasks, from_start, list[Episode])
        h.log({"phase": "experience", "imagined_win_rate": metrics.mean(map(bool, found)) or 0.0})
        wins = [
            *self.memory.get("_imagined", ()),
            *(win.to_json() for each in found for win in each),
        ]
        self.memory["_imagined"] = wins[-settings.imagined_wins :]
        return list(map(Episode.from_json, self.memory["_imagined"]))

    def imagine_win(self, start: Episode) -> Program[list[Episode]]:
        """Returns `start` with an imagined win after it, if search finds one, to be imitated."""
        if not (win := (yield from self.agent("").search(self._history_after(start))).win):
            return []
        real = [Step(s.action, s.observation, s.thought, random=True) for s in start.steps]
        decode = self.prompts.chat.decode
        imagined = [
            Step(n.action.action, decode(n.prediction.observation), n.action.thought)
            for n in win.path()
        ]
        return [dataclasses.replace(start, success=True, steps=(*real, *imagined))]

    def agent(self, initial_observation: str) -> SearchAgent:
        """The search takes the policy's likeliest actions, so no temperature applies to it."""
        settings = self.config.lookahead
        model = self.model_type(self.prompts, settings.confidence)
        return SearchAgent(Policy(self.prompts), world_model=model, settings=settings)

    def play_batch(self, params: RoleParams, games: Sequence[tuple[str, int]]) -> list[Episode]:
        """Plays with search, and now and then executes a candidate at random."""
        h, exploration = self.harness, self.config.comap_search.exploration
        batch = h.seed(games)

        def play(task: str, observation: str) -> Program[Episode]:
            rng = random.Random(h.seed(batch, task))
            agent = dataclasses.replace(
                self.agent(observation), exploration=exploration, rng=rng, shows_tree=False
            )
            return self.play_episode(agent, task, observation)

        return h.rollout("rollouts", params, games, play, Episode)

    def evaluate(
        self, params: RoleParams, split: str, tasks: Sequence[str]
    ) -> tuple[Record, list[Episode]]:
        h, samples, alone = (
            self.harness,
            [(task, 0) for task in tasks],
            Agent(Policy(self.prompts)),  # Greedy, as the search's own drafts are.
        )
        drafts = self.collect(f"{split}/drafts", params, samples, lambda _: alone)
        ways = {"drafts": metrics.control(drafts, tasks, h.last_costs)}
        record, episodes = super().evaluate(params, split, tasks)
        ways["search"] = metrics.control(episodes, tasks, h.last_costs)
        imagined = (sum(step.info["imagined_steps"] for step in e.steps) for e in episodes)
        record |= {
            "draft_only_success_rate": ways["drafts"]["success_rate"],
            "controls": ways,
            "imagined_steps": metrics.mean(imagined),
            "revisions": sum(bool(step.revised) for e in episodes for step in e.steps),
            **metrics.imagination(episodes, h.env),
        }
        return record, episodes

    @classmethod
    def validate(cls, config: Config, env: Environment) -> None:
        super().validate(config, env)
        if config.comap_search.imagined_rounds and not config.comap_search.imagined_tasks:
            raise UserError("comap_search.imagined_rounds needs comap_search.imagined_tasks.")
        if config.challenge.episodes and not _imagines(config.method.ablations):
            raise UserError("With no_world_model no state is predicted: unset challenge.episodes.")

    @classmethod
    def stages(cls, config: Config) -> list[str]:
        count = config.self_imitation.rounds + config.comap_search.imagined_rounds
        return ["warm_start", *(f"round_{n}" for n in range(1, count + 1))]

    @classmethod
    def init_from(cls, config: Config, source: Source) -> StartingPoint:
        """A warm start whose world model has learned something else gives only its policy."""
        start, theirs = super().init_from(config, source), source.config
        is_alike = theirs["method.name"] == config.method.name and _imagines(
            theirs["method.ablations"]
        ) == _imagines(config.method.ablations)
        if is_alike:
            return start
        if source.stage != "warm_start":
            raise UserError("init_from and this config differ in the ablation no_world_model.")
        return StartingPoint(source.stage, {POLICY: POLICY}, counts_as_finished=False)

    @classmethod
    def roles(cls, config: Config) -> tuple[str, ...]:
        return POLICY, WORLD_MODEL

    @classmethod
    def losses(cls, config: Config) -> dict[str, RoleLoss]:
        settings, heads = config.comap_search, tuple(range(6))  # Any tokens compile alike.
        world = OutcomeLoss(heads, settings.max_entropy, settings.outcome_weight)
        return {WORLD_MODEL: RoleLoss(world), POLICY: RoleLoss(NllLoss())}

    @classmethod
    def privileges(cls, config: Config) -> list[str]:
        return ["reward"]

    def reserve(self) -> int:
        """One transition, and the turn's end after which the heads are read."""
        return super().reserve() + len(self.harness.chat.to_agent)

    def _value_left(self, episode: Episode) -> Program[float]:
        *earlier, last = episode.steps
        start = self._as_remembered(dataclasses.replace(episode, steps=tuple(earlier)))
        action = self.prompts.reply_of(last)
        prediction = yield from ValueModel(self.prompts).step(self._history_after(start), action)
        later = max(prediction.estimate.value - max(last.info.get("gained", 0.0), 0.0), 0.0)
        return later / self.config.comap_search.discount

    def _history_after(self, episode: Episode) -> History:
        history = self.prompts.start(episode.initial_observation)
        for before, response, step in self.prompts.replay(episode):
            history = self.prompts.extend(before, response.tokens, step.observation)
        return history

    def _as_remembered(self, episode: Episode) -> Episode:
        if not self.config.lookahead.forget_rejected:
            return episode
        steps = (s for s in episode.steps if not self.harness.env.is_rejection(s.observation))
        return dataclasses.replace(episode, steps=tuple(steps))

    def _surprised(self, step: Step) -> bool:
        """Whether the executed action was imagined wrongly."""
        real = self.prompts.chat.decode(self.prompts.encode_observation(step.observation))
        return (step.info.get("expected") if step.revised else step.imagined) not in (None, real)


def _imagines(ablations: Iterable[str] | None) -> bool:
    return "no_world_model" not in (ablations or ())


def _with_outcomes(episode: Episode) -> Episode:
    """Keeps each step's reward and end where they are stored. A file's are at its last step."""
    steps = []
    for t, step in enumerate(episode.steps, start=1):
        is_last = t == len(episode.steps)
        reward = episode.reward * is_last if step.reward is None else step.reward
        ended = (is_last and episode.success) if step.done is None else step.done
        ended = ended and (episode.success or not step.truncated)
        info = {name: x for name, x in (("gained", reward), ("ended", ended)) if x}
        steps.append(Step(step.action, step.observation, step.thought, info=info))
    return dataclasses.replace(episode, steps=tuple(steps))
