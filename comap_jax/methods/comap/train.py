"""How the policy and the world model learn: warm start, reflection initialisation, rounds."""

import functools
import random
from collections.abc import Sequence

import msgspec

from comap_jax.core import (
    POLICY,
    WORLD_MODEL,
    Agent,
    Config,
    Environment,
    Episode,
    FitConfig,
    Harness,
    Method,
    Policy,
    Program,
    PromptBuilder,
    Record,
    Reflector,
    RoleLoss,
    RoleParams,
    Source,
    StartingPoint,
    StepExamples,
    UserError,
    WorldModel,
)
from comap_jax.core.agent import FORECAST, REFLECT
from comap_jax.data.demonstrations import replayable
from comap_jax.data.tasks import draw_tasks
from comap_jax.methods.comap import evaluation
from comap_jax.methods.comap.agent import (
    HINT,
    RESTATE,
    TEACHER,
    ComapAgent,
    EmptyWorldModel,
    teacher_branch,
)
from comap_jax.methods.comap.config import ABLATIONS, SECTIONS, settings_of
from comap_jax.methods.comap.extensions import calibration, controls, probes, search
from comap_jax.methods.comap.labels import ANSWERS, JUDGE_PHRASES, Labeller, judge_branch
from comap_jax.methods.comap.losses import ComapExamples, JointLoss, PolicyLoss, WorldModelLoss
from comap_jax.methods.comap.rollouts import Rollout, collect_rollout, label_expert_episode, rates


class Comap(Method):
    """A policy and a world model that are warm-started apart, and then learn from each other."""

    sections = SECTIONS
    ablations = ABLATIONS
    phrases = (FORECAST, REFLECT, HINT, RESTATE, *JUDGE_PHRASES)

    def train_round(self, params: RoleParams) -> RoleParams:
        """Runs one round: the agent plays, then the world model learns, and then the policy."""
        rollouts = self.collect_rollouts(params)
        params = params | self.update_world_model(params, rollouts)
        return params | self.update_policy(params, rollouts)

    def collect_rollouts(self, params: RoleParams) -> list[Rollout]:
        """Plays a round's episodes, and labels each step."""
        h = self.harness

        def play(task: str, observation: str) -> Program[Rollout]:
            rng = random.Random(h.seed("distill", task))
            return collect_rollout(self.labeller, observation, h.max_steps, rng)

        tasks = h.training_tasks(self.config.rounds.episodes)
        rollouts = h.rollout("rollouts", self.acting(params), tasks, play, Rollout, privileged=True)
        h.log({"phase": "experience", **rates(rollouts, self.settings)})
        return rollouts

    def update_world_model(self, params: RoleParams, rollouts: Sequence[Rollout]) -> RoleParams:
        """Trains the student on the real transitions and on the teacher, which follows it."""
        settings, rounds = self.settings, self.config.rounds
        if not settings.trains_world_model:
            return {}
        examples = self.new_examples(hints=settings.has_teacher)
        data = [list(map(examples.for_world_model, rollout.steps)) for rollout in rollouts]
        data += map(examples.states, self._some_demonstrations(rounds.rehearsals, examples))
        loss, has_teacher = self.losses(self.config)[WORLD_MODEL]
        student, teacher = params[WORLD_MODEL], params[TEACHER] if has_teacher else None
        student, teacher = self.harness.fit_with_ema(
            "world_model", student, data, loss, rounds.world_model, teacher, settings.method.mu
        )
        return {WORLD_MODEL: student, TEACHER: teacher or params[TEACHER]}

    def update_policy(self, params: RoleParams, rollouts: Sequence[Rollout]) -> RoleParams:
        """Trains the policy on the reflection labels, and on demonstrations."""
        rounds = self.config.rounds
        if rounds.labels == "success":
            rollouts = [rollout for rollout in rollouts if rollout.success] or rollouts
        return self._fit_policy(params, rollouts, rounds.demonstrations, rounds.policy)

    def warm_start(self, params: RoleParams) -> RoleParams:
        """The policy imitates demonstrations. The world model learns those and its rollouts."""
        h, settings, examples = self.harness, self.config.warm_start, self.new_examples()
        method, joint = self.settings.method, settings.joint

        data, fit = self._warm_start_data(examples, h.demonstrations, settings.policy, states=joint)
        joint_loss = JointLoss(settings.state_weight, method.hint_weight)
        loss = joint_loss if joint else self.losses(self.config)[POLICY].loss
        policy = h.fit("policy", params[POLICY], data, loss, fit)

        episodes = self.collect("rollouts", {POLICY: policy}, h.training_tasks(settings.rollouts))
        episodes += [] if joint else h.demonstrations
        data, fit = self._warm_start_data(examples, episodes, settings.world_model, actions=False)
        loss = WorldModelLoss(method.hint_weight, method.eta, method.divergence)
        world = h.fit("world_model", policy if joint else params[WORLD_MODEL], data, loss, fit)
        return {POLICY: policy, WORLD_MODEL: world, TEACHER: world}

    def reflection_init(self, params: RoleParams) -> RoleParams:
        """The policy learns to reflect, from the returns of its drafts and the expert's actions."""
        h, settings, shown = self.harness, self.config.reflection_init, self.demos_by_task

        def play(task: str, observation: str) -> Program[Rollout]:
            return label_expert_episode(self.labeller, observation, h.max_steps, shown.get(task))

        tasks = draw_tasks(list(shown) or h.env.tasks("train"), settings.episodes, h.seed("tasks"))
        rollouts = h.rollout("rollouts", self.acting(params), tasks, play, Rollout, privileged=True)
        h.log({"phase": "experience", **rates(rollouts, self.settings)})
        return params | self._fit_policy(params, rollouts, settings.demonstrations, settings.policy)

    def calibration(self, params: RoleParams) -> RoleParams:
        """The weights stay. The gate gets the thresholds that are worth most on `tuning` tasks."""
        greedy = functools.partial(self.reflecting_agent, Policy(self.prompts))
        self.memory = {"gate": calibration.choose_gate(self, params, greedy)}
        return params

    def train(self, stage: str, params: RoleParams) -> RoleParams:
        is_round = stage.startswith("round_")
        return self.train_round(params) if is_round else super().train(stage, params)

    def agent(self, initial_observation: str = "") -> Agent:
        """After the warm start the refinement head is untrained, so the drafts are executed."""
        agent = self.reflecting_agent(self.policy(self.config.eval))
        is_early = self.harness.stage == "warm_start"
        return Agent(agent.policy, WorldModel(self.prompts), agent.reflector) if is_early else agent

    def reflecting_agent(
        self, policy: Policy, gate: Record | None = None, selective: bool = True
    ) -> Agent:
        """Returns the agent of these settings. `gate`, or else a calibrated one, has thresholds."""
        settings, gate = self.settings, gate or self.memory.get("gate", {})
        if not settings.reflects:
            return Agent(policy, WorldModel(self.prompts))
        agent = ComapAgent(
            policy,
            world_model=(WorldModel if settings.imagines else EmptyWorldModel)(self.prompts),
            reflector=Reflector(policy),
            tau_p=gate.get("method.tau_p", settings.tau_p),
            tau_q=gate.get("method.tau_q", settings.tau_q),
        )
        lookahead = msgspec.structs.replace(
            self.config.lookahead,
            candidates=self.config.lookahead.candidates * settings.searches,
            sure=self.config.lookahead.sure if selective else None,
        )
        return search.with_lookahead(agent, lookahead)

    def evaluate(
        self, params: RoleParams, split: str, tasks: Sequence[str]
    ) -> tuple[Record, list[Episode]]:
        is_last = self.harness.stage == self.stages(self.config)[-1]
        variants = controls.variants if is_last and self.config.values["eval.controls"] else None
        labeller = Labeller(self.agent(), self.config, self.settings)
        return evaluation.evaluate(self, labeller, params, split, tasks, variants)

    def held_out_losses(self, params: RoleParams, episodes: Sequence[Episode]) -> Record:
        return evaluation.held_out_losses(self.harness, self.new_examples(), params, episodes)

    def __init__(self, harness: Harness) -> None:
        super().__init__(harness)
        self.settings = settings_of(self.config)
        agent = self.reflecting_agent(self.policy(self.config.rollout), selective=False)
        self.labeller = Labeller(agent, self.config, self.settings)
        replays = self.config.reflection_init.replay or not harness.env.has_expert
        shown = harness.demonstrations
        self.demos_by_task = replayable(shown, harness.env) if replays and shown else {}
        """The demonstrations that stand in for the expert, if any do."""

    @classmethod
    def validate(cls, config: Config, env: Environment) -> None:
        if config.rounds.labels == "expert" and not env.has_expert:
            raise UserError(f"{env.name} has no expert: set rounds.labels to hindsight or success.")

    @classmethod
    def stages(cls, config: Config) -> list[str]:
        settings, rounds = (
            settings_of(config),
            (f"round_{i + 1}" for i in range(config.rounds.count)),
        )
        before = ["reflection_init"] * settings.initialises_reflection
        return ["warm_start", *before, *rounds, *["calibration"] * settings.calibrates]

    @classmethod
    def roles(cls, config: Config) -> tuple[str, ...]:
        return POLICY, WORLD_MODEL, TEACHER

    @classmethod
    def acting_roles(cls, config: Config) -> tuple[str, ...]:
        return POLICY, WORLD_MODEL

    @classmethod
    def losses(cls, config: Config) -> dict[str, RoleLoss]:
        method, *_ = settings = settings_of(config)
        world = WorldModelLoss(
            method.hint_weight, method.eta, method.divergence, settings.state_weight
        )
        policy = PolicyLoss(method.alpha, method.beta)
        return {WORLD_MODEL: RoleLoss(world, settings.has_teacher), POLICY: RoleLoss(policy)}

    @classmethod
    def describe(cls, config: Config) -> Record:
        labels = config.rounds.labels
        return {"labels": labels, "judge": config.rounds.judge if labels == "hindsight" else None}

    @classmethod
    def warm_start_key(cls, config: Config) -> object:
        """The judge counts because its prompt takes room from the history."""
        keys = "rounds.judge", "method.hint_share", "method.hint_weight", "method.state_tail_weight"
        return "comap", *(config.values[key] for key in keys)

    @classmethod
    def init_from(cls, config: Config, source: Source) -> StartingPoint:
        if source.stage == "calibration":  # It changed no weight, and this run has its own gate.
            source = source._replace(stage=source.plan.stages[-2])
        start = super().init_from(config, source)
        for key in ("rounds.labels", "rounds.judge") * source.stage.startswith("round_"):
            if (theirs := source.config[key]) != (ours := config.values[key]):
                raise UserError(f"init_from has {key} = {theirs!r}, not {ours!r}.")
        return start

    def reserve(self) -> int:
        """The longest of its branches."""
        chat, limits = self.harness.chat, self.config.prompt
        prompts = PromptBuilder(chat, self.harness.env, limits, reserve=0)
        draft, state = (0,) * limits.max_action_tokens, (0,) * limits.max_observation_tokens
        either = max(draft, (0,) * limits.max_reflection_tokens)
        branches = [
            teacher_branch(WorldModel(prompts), either, state) + state,
            Reflector(Policy(prompts)).branch(draft, state) + either,
        ]
        if self.config.rounds.judge == "policy":
            answer = max(map(chat.encode, ANSWERS), key=len)
            branches.append(judge_branch(chat, draft, state, either, state) + answer)
        return max(map(len, branches)) + 1

    def new_examples(self, hints: bool = True) -> ComapExamples:
        """Returns a maker of examples, with this stage's random stream at its start."""
        rng, share = random.Random(self.harness.seed("lessons")), self.settings.method.hint_share
        return ComapExamples(self.prompts, self.settings, rng, share * hints)

    def _fit_policy(
        self, params: RoleParams, rollouts: Sequence[Rollout], demonstrations: int, fit: FitConfig
    ) -> RoleParams:
        examples, loss = self.new_examples(), self.losses(self.config)[POLICY].loss
        data = [list(filter(None, map(examples.for_policy, r.steps))) for r in rollouts]
        data += map(examples.actions, self._some_demonstrations(demonstrations, examples))
        return {POLICY: self.harness.fit("policy", params[POLICY], data, loss, fit)}

    def _warm_start_data(
        self,
        examples: ComapExamples,
        episodes: Sequence[Episode],
        fit: FitConfig,
        actions: bool = True,
        states: bool = True,
    ) -> tuple[list[list[StepExamples]], FitConfig]:
        if not (states and self.config.warm_start.probes):
            return [examples.from_episode(e, actions, states) for e in episodes], fit
        episodes = [*episodes] * fit.epochs  # Each epoch has probes of its own.
        found = probes.probe_episodes(self.harness, self.prompts, episodes)
        data = [examples.probed(e, actions, each) for e, each in zip(episodes, found, strict=True)]
        return data, msgspec.structs.replace(fit, epochs=1)

    def _some_demonstrations(self, count: int, examples: ComapExamples) -> list[Episode]:
        pool = self.harness.demonstrations
        return examples.rng.sample(pool, min(count, len(pool)))
