"""How the policy and the world model learn: warm start, reflection initialisation, rounds."""

import dataclasses
import functools
import random
from collections.abc import Sequence

from ml_collections import ConfigDict

from comap_jax.config import ablated, calibrates, resolve
from comap_jax.data.episodes import Episode
from comap_jax.data.trees import Lesson
from comap_jax.inference.requests import Program
from comap_jax.methods.base import Method
from comap_jax.methods.comap import calibration, evaluation, prompts
from comap_jax.methods.comap.agent import POLICY, TEACHER, WORLD_MODEL, Agent, players
from comap_jax.methods.comap.experience import Rollout, explore, rates, shadow_expert
from comap_jax.methods.comap.labels import LABELLERS
from comap_jax.methods.comap.lessons import LessonWriter
from comap_jax.methods.comap.lookahead import Searcher
from comap_jax.methods.comap.losses import JointLoss, PolicyLoss, WorldModelLoss
from comap_jax.methods.comap.probes import probe_episodes
from comap_jax.methods.harness import Harness
from comap_jax.training.checkpoints import State
from comap_jax.workdir import Record

ROLES = POLICY, WORLD_MODEL, TEACHER


def stage_names(rounds: int) -> list[str]:
    return ["warm_start", "reflection_init", *(f"round_{i + 1}" for i in range(rounds))]


class Comap(Method):
    phrases = prompts.PHRASES

    def __init__(self, harness: Harness) -> None:
        super().__init__(harness)
        method = self.config.method
        self.agent = dataclasses.replace(self.actor(self.config.rollout), selective=False)
        self.policy_loss = PolicyLoss(method.alpha, method.beta)
        self.world_model_loss = WorldModelLoss(method.hint_weight, method.eta, method.divergence)

    @classmethod
    def stages(cls, config: ConfigDict) -> list[str]:
        names = stage_names(config.rounds.count)
        if ablated(config.method, "no_reflection_init", "no_reflection"):
            names.remove("reflection_init")
        return [*names, "calibration"] if calibrates(config) else names

    @classmethod
    def roles(cls, config: ConfigDict) -> tuple[str, ...]:
        return ROLES

    @classmethod
    def warm_start_recipe(cls, config: ConfigDict) -> object:
        """The judge counts because its prompt takes room from the history."""
        keys = "hint_share", "hint_weight", "state_tail_weight"
        return "comap", config.rounds.judge, *(config.method[key] for key in keys)

    def reserve(self) -> int:
        return prompts.longest_branch(self.harness.chat, self.config)

    def actor(self, sampling: ConfigDict, gate: Record | None = None) -> Searcher:
        """`gate`, or else the calibrated one, takes the place of the config's thresholds."""
        gate = gate or self.memory.get("gate")
        config = resolve(self.config, gate) if gate else self.config
        return Searcher(self.transcript, config, sampling.temperature, sampling.top_p)

    def play(
        self, phase: str, state: State, tasks: Sequence[str], agent: Agent, at_once: bool = False
    ) -> list[Episode]:
        """Plays each task once, with no fork and no expert."""
        h, decide = self.harness, agent.decide_at_once if at_once else agent.decide
        episode = functools.partial(agent.play, max_steps=h.max_steps, decide=decide)
        return h.play(phase, players(state), [(task, 0) for task in tasks], episode, kind=Episode)

    def episode(self, task: str, opening: str) -> Program[Episode]:
        agent = self.actor(self.config.eval)
        return agent.play(task, opening, self.harness.max_steps, agent.decide)

    def evaluate(
        self, state: State, split: str, tasks: Sequence[str]
    ) -> tuple[Record, list[Episode]]:
        return evaluation.evaluate(self, state, split, tasks)

    def held_out_losses(self, state: State, episodes: Sequence[Episode]) -> Record:
        return evaluation.held_out_losses(self, state, episodes)

    def train(self, stage: str, state: State) -> State:
        return self.round(state) if stage.startswith("round") else super().train(stage, state)

    def warm_start(self, state: State) -> State:
        """The policy imitates demonstrations. The world model learns those and its rollouts."""
        h, settings, write, agent = self.harness, self.config.warm_start, self.writer(), self.agent
        method, joint = self.config.method, settings.joint

        lessons, passes = self._course(write, h.demonstrations, settings.policy, states=joint)
        loss = JointLoss(settings.state_weight, method.hint_weight) if joint else self.policy_loss
        policy, _ = h.fit("policy", state[POLICY], lessons, loss, passes)

        episodes = h.play(
            "rollouts",
            {POLICY: policy},
            h.training_tasks(settings.rollouts),
            lambda task, opening: agent.play(task, opening, h.max_steps, agent.decide_at_once),
            kind=Episode,
        )
        episodes += [] if joint else h.demonstrations
        lessons, passes = self._course(write, episodes, settings.world_model, actions=False)
        start = policy if joint else state[WORLD_MODEL]
        world, _ = h.fit("world_model", start, lessons, self.world_model_loss, passes)
        return {POLICY: policy, WORLD_MODEL: world, TEACHER: world}

    def reflection_init(self, state: State) -> State:
        """The policy learns to reflect, from the returns of its drafts and the expert's actions."""
        h, settings, write = self.harness, self.config.reflection_init, self.writer()
        rollouts = h.play(
            "rollouts",
            players(state),
            h.expert_tasks(settings.episodes),
            self.shadow,
            privileged=True,
            kind=Rollout,
        )
        h.log({"phase": "experience", **rates(self.agent, rollouts)})
        lessons = [[write.for_policy(step) for step in rollout.steps] for rollout in rollouts]
        lessons += self._imitation(settings.demonstrations)
        policy, _ = h.fit("policy", state[POLICY], lessons, self.policy_loss, settings.policy)
        return {**state, POLICY: policy}

    def round(self, state: State) -> State:
        """The agent plays. Its transitions train the world model, whose states train the policy."""
        h, settings, write = self.harness, self.config.rounds, self.writer()
        labeller = LABELLERS[settings.labels]
        rollouts = h.play(
            "rollouts",
            players(state),
            h.training_tasks(settings.episodes),
            lambda task, opening: explore(
                self.agent, opening, h.max_steps, labeller, random.Random(h.seed("distill", task))
            ),
            privileged=True,
            kind=Rollout,
        )
        h.log({"phase": "experience", **rates(self.agent, rollouts)})

        state = {**state, **self._learn_world(state, rollouts, write)}

        if settings.labels == "success":
            rollouts = [rollout for rollout in rollouts if rollout.success] or rollouts
        lessons = [list(filter(None, map(write.for_policy, r.steps))) for r in rollouts]
        lessons += self._imitation(settings.demonstrations)
        policy, _ = h.fit("policy", state[POLICY], lessons, self.policy_loss, settings.policy)
        return {**state, POLICY: policy}

    def calibration(self, state: State) -> State:
        """The weights stay. The gate gets the thresholds that are worth most on `tuning` tasks."""
        self.memory = {"gate": calibration.choose_gate(self, state)}
        return state

    def _learn_world(self, state: State, rollouts: list[Rollout], write: LessonWriter) -> State:
        """The student learns the real transitions, and from the teacher, which follows it."""
        method, loss, teacher = self.config.method, self.world_model_loss, state.get(TEACHER)
        if ablated(method, "frozen_world_model"):
            return {}
        if ablated(method, "no_distillation", "distillation_control"):
            control = method.eta * ablated(method, "distillation_control")
            loss = dataclasses.replace(loss, state_weight=1 + control)
            write = dataclasses.replace(write, method=ConfigDict({**method, "hint_share": 0.0}))
            teacher = None
        lessons = [[write.for_world_model(step) for step in rollout.steps] for rollout in rollouts]
        rehearsed = self._some_demonstrations(self.config.rounds.rehearsals, write)
        lessons += [write.from_episode(e, actions=False, states=True) for e in rehearsed]
        settings = self.config.rounds.world_model
        world, teacher = self.harness.fit(
            "world_model", state[WORLD_MODEL], lessons, loss, settings, teacher, method.mu
        )
        return {WORLD_MODEL: world, TEACHER: teacher or state[TEACHER]}

    def shadow(self, task: str, opening: str) -> Program[Rollout]:
        h = self.harness
        return shadow_expert(self.agent, opening, h.max_steps, h.scripts.get(task))

    def writer(self) -> LessonWriter:
        rng = random.Random(self.harness.seed("lessons"))
        return LessonWriter(self.transcript, self.config.method, rng)

    def _course(
        self,
        write: LessonWriter,
        episodes: Sequence[Episode],
        passes: ConfigDict,
        actions: bool = True,
        states: bool = True,
    ) -> tuple[list[list[Lesson]], ConfigDict]:
        """A warm start's lessons, and how to go through them. Each epoch has probes of its own."""
        if not (states and self.config.warm_start.probes):
            return [write.from_episode(e, actions, states) for e in episodes], passes
        episodes = [*episodes] * passes.epochs
        probed = zip(episodes, probe_episodes(self.harness, self.transcript, episodes), strict=True)
        lessons = [write.probed(episode, actions, probes) for episode, probes in probed]
        return lessons, ConfigDict({**passes, "epochs": 1})

    def _imitation(self, count: int) -> list[list[Lesson]]:
        write = self.writer()
        chosen = self._some_demonstrations(count, write)
        return [write.from_episode(episode, actions=True, states=False) for episode in chosen]

    def _some_demonstrations(self, count: int, write: LessonWriter) -> list[Episode]:
        """They are the warm start's: the expert is not asked again."""
        pool = self.harness.demonstrations
        return write.rng.sample(pool, min(count, len(pool)))
