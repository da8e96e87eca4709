"""Self-imitation: the model-free baseline, after Oh et al. (arXiv 1806.05635)."""

import dataclasses
import itertools
import random
from collections.abc import Callable, Hashable, Iterable, Sequence

import msgspec

from comap_jax.core import (
    POLICY,
    Agent,
    Config,
    Environment,
    Episode,
    FitConfig,
    Fraction,
    IterativeMethod,
    NllLoss,
    NonNegativeInt,
    Params,
    PositiveInt,
    Program,
    PromptBuilder,
    RoleParams,
    Sections,
    Step,
    UserError,
    metrics,
    run_episode,
)
from comap_jax.data.demonstrations import step_limit
from comap_jax.data.tasks import seed_of


class SelfImitationConfig(FitConfig):
    """The amount of play that each round adds, and of imitation of the buffer after it."""

    epochs: PositiveInt = 1  #: Passes over the buffer in each round
    rounds: NonNegativeInt = 4  #: Rounds of play and imitation
    steps: NonNegativeInt = 20_000  #: Real steps that a round adds; 0 only imitates on
    attempts: PositiveInt = 1  #: Most plays of a task in a row, until one is won
    patience: PositiveInt | None = None  #: Steps in a row with nothing new that end an episode
    augment: Fraction = 0.0  #: Share of episodes rewritten by the game's symmetry, in each pass
    replay: PositiveInt | None = None  #: Episodes in a pass, repeated if need be; else the buffer


class SelfImitation(IterativeMethod):
    """The policy imitates one buffer: the demonstrations, and its own best win of each task."""

    sections: Sections = {"self_imitation": SelfImitationConfig}

    @classmethod
    def validate(cls, config: Config, env: Environment) -> None:
        if 0 < config.self_imitation.steps < (limit := step_limit(config, env)):
            raise UserError(f"self_imitation.steps must be 0, or at least an episode's {limit}.")
        if not config.self_imitation.steps and config.data.demonstrations is None:
            raise UserError("With no demonstrations, self_imitation.steps must be above 0.")
        if config.self_imitation.augment and not env.has_symmetry:
            raise UserError(f"{env.name} has no symmetry: set self_imitation.augment to 0.")

    @classmethod
    def uses_demonstrations(cls, config: Config) -> bool:
        return config.data.demonstrations is not None

    @classmethod
    def warm_start_key(cls, config: Config) -> object:
        is_usual = cls is SelfImitation and not config.self_imitation.augment
        return IterativeMethod.warm_start_key(config) if is_usual else None

    @classmethod
    def privileges(cls, config: Config) -> list[str]:
        return super().privileges(config) if config.self_imitation.steps else []

    def train_round(self, number: int, params: RoleParams) -> RoleParams:
        self.keep_wins(self.play(params))
        return {POLICY: self.imitate(params[POLICY])}

    def play(self, params: RoleParams) -> list[Episode]:
        """Plays on through the training tasks, until the round's real steps are spent.

        It starts only as many episodes at once as cannot pass that budget. The last few steps
        would fill no batch, and go to the next round.
        """
        h, settings, played = self.harness, self.config.self_imitation, list[Episode]()
        tasks = sorted(h.env.tasks("train"), key=lambda task: seed_of(self.config.seed, task))
        left, again = settings.steps + self.memory.get("_unspent", 0), list[tuple[str, int]]()
        while (count := left // h.max_steps) and left > settings.steps // 5:
            start, repeats = self.memory.get("_drawn", 0), again[:count]
            drawn = range(start, start + count - len(repeats))
            games = [*repeats, *((tasks[i % len(tasks)], i * settings.attempts) for i in drawn)]
            episodes = self.play_batch(params, games)
            lost = {e.task_id for e in episodes} - {e.task_id for e in episodes if e.success}
            again = again[count:] + [
                (t, n + 1) for t, n in games if t in lost and (n + 1) % settings.attempts
            ]
            self.memory["_drawn"], played = drawn.stop, played + episodes
            left -= max(sum(len(episode.steps) for episode in episodes), h.last_costs.env_steps, 1)
        self.memory["_unspent"] = left
        if played:
            h.log({"phase": "experience", "success_rate": metrics.mean(e.success for e in played)})
            if not any(episode.success for episode in played):
                why = metrics.why_alike(played, h.env)
                h.warn(f"No episode was won, so nothing is being learned from play: {why}")
        return played

    def play_batch(self, params: RoleParams, games: Sequence[tuple[str, int]]) -> list[Episode]:
        """Plays each pair of a task and a sample's number."""

        def play(task: str, observation: str) -> Program[Episode]:
            return self.play_episode(Agent(self.policy(self.config.rollout)), task, observation)

        return self.harness.rollout("rollouts", params, games, play, Episode)

    def play_episode(self, agent: Agent, task: str, observation: str) -> Program[Episode]:
        """Plays a training episode, and spends no more real steps on one that is stuck."""
        patience = self.config.self_imitation.patience

        def is_stuck(steps: Sequence[Step]) -> bool:
            if not patience or len(steps) < patience:
                return False
            seen = [observation, *(step.observation for step in steps)]
            return all(metrics.nothing_new(seen[t], seen[:t]) for t in range(-patience, 0))

        return run_episode(agent, task, observation, self.harness.max_steps, is_stuck)

    def keep_wins(self, episodes: Iterable[Episode]) -> None:
        """Keeps each task's win with the highest reward, and then the fewest steps."""
        best = {record["task_id"]: record for record in self.memory.get("_wins", ())}
        for won in (without_loops(e, self.prompts) for e in episodes if e.success):
            old = best.get(won.task_id)
            if not old or (won.reward, -len(won.steps)) > (old["reward"], -len(old["steps"])):
                best[won.task_id] = won.to_json()
        self.memory["_wins"] = list(best.values())

    def imitate(self, policy: Params, more: Sequence[Episode] = ()) -> Params:
        """Trains on the buffer, and on `more`."""
        h, settings = self.harness, self.config.self_imitation
        buffer = [*h.imitable, *map(Episode.from_json, self.memory.get("_wins", ())), *more]
        random.Random(h.seed("replay")).shuffle(buffer)
        replayed = itertools.islice(itertools.cycle(buffer), settings.replay or len(buffer))
        episodes, fit = self.passes(list(replayed), settings)
        return h.fit("policy", policy, list(map(self.examples.actions, episodes)), NllLoss(), fit)

    def passes(
        self, episodes: Sequence[Episode], fit: FitConfig
    ) -> tuple[Sequence[Episode], FitConfig]:
        """With `augment`, all epochs become one, in which no two rewritings are the same."""
        h, share = self.harness, self.config.self_imitation.augment
        if not share:
            return episodes, fit
        rng = random.Random(h.seed("symmetries"))
        varied = [
            rewritten(episode, h.env.symmetry(episode, rng)) if rng.random() < share else episode
            for episode in [*episodes] * fit.epochs
        ]
        return varied, msgspec.structs.replace(fit, epochs=1)


def rewritten(episode: Episode, rewrite: Callable[[str], str]) -> Episode:
    """Returns the episode with other texts, and without the tokens that spelt the old ones."""
    steps = (
        Step(
            rewrite(step.action),
            rewrite(step.observation),
            step.thought and rewrite(step.thought),
            step.random,
            info=step.info,
        )
        for step in episode.steps
    )
    opening = rewrite(episode.initial_observation)
    return dataclasses.replace(episode, initial_observation=opening, steps=tuple(steps))


def without_loops(episode: Episode, prompts: PromptBuilder) -> Episode:
    """Cuts out rejected actions, and the steps between two visits to one state.

    With `prompt.markov` a state is an observation. Else it is one with all that was seen before,
    if the environment shows every effect. If not, no two visits can be told to be of one state.
    """

    def state(observations: Sequence[str]) -> Hashable:
        if prompts.settings.markov:
            return observations[-1]
        shown = frozenset(observations) if prompts.env.shows_effects else len(observations)
        return observations[-1], shown

    seen, steps = [episode.initial_observation], list[Step]()
    places = {state(seen): 0}
    rejected = metrics.rejections(episode, prompts.env)
    for step in itertools.compress(episode.steps[:-1], (not each for each in rejected)):
        place = places.setdefault(state([*seen, step.observation]), len(steps) + 1)
        bare = Step(step.action, step.observation, step.thought)
        steps, seen = [*steps, bare][:place], [*seen, step.observation][: place + 1]
        places = {key: at for key, at in places.items() if at <= place}
    last = episode.steps[-1]
    kept = *steps, Step(last.action, last.observation, last.thought)
    return Episode(episode.task_id, True, episode.reward, episode.initial_observation, kept)
