"""How the policy and the world model learn: warm start, reflection initialisation, rounds."""

import dataclasses
import functools
import random
import sys
from collections.abc import Sequence

import msgspec

from comap_jax import migrations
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
    metrics,
)
from comap_jax.core.agent import FORECAST, REFLECT, REFLECTOR
from comap_jax.data.demonstrations import replayable
from comap_jax.data.tasks import draw_tasks
from comap_jax.methods.comap import evaluation
from comap_jax.methods.comap.agent import (
    HINT,
    RESTATE,
    TEACHER,
    ComapAgent,
    EmptyWorldModel,
    RationaleReflector,
    Teacher,
)
from comap_jax.methods.comap.config import ABLATIONS, SECTIONS, settings_of
from comap_jax.methods.comap.extensions import calibration, probes, relabelling, succession
from comap_jax.methods.comap.labels import FirstLabeller, ReturnLabeller
from comap_jax.methods.comap.losses import (
    ComapExamples,
    JointLoss,
    PolicyLoss,
    WorldModelLoss,
    drafting_only,
)
from comap_jax.methods.comap.rollouts import Collector, Rollout
from comap_jax.workdir import Workdir

_RETIRED_SEARCH = (
    "warning: this run was scored with lookahead.candidates or lookahead.sure, which now belong "
    "to comap_search. From here on it acts with the paper's gate alone."
)


class Comap(Method):
    """A policy and a world model that are warm-started apart, and then learn from each other."""

    sections = SECTIONS
    ablations = ABLATIONS
    phrases = (FORECAST, REFLECT, HINT, RESTATE, *relabelling.JUDGE_PHRASES)

    def __init__(self, harness: Harness) -> None:
        self.settings = settings_of(harness.config)
        super().__init__(harness)

    def train_round(self, params: RoleParams) -> RoleParams:
        """Runs one round: the agent plays, then the world model learns, and then the policy."""
        rollouts = self.collect_rollouts(params)
        updated = self.update_world_model(params, rollouts)
        if updated and self.config.challenge.episodes:
            updated = succession.challenged(self, params, updated)
        params = params | updated
        return params | self.update_policy(params, rollouts)

    def collect_rollouts(self, params: RoleParams) -> list[Rollout]:
        """Plays a round's episodes, and scores each imagined state against the teacher's."""
        h, rounds, agent = self.harness, self.config.rounds, self.training_agent()
        extensions = relabelling.Relabeller(agent, self.config).extensions()
        collector = Collector(agent, self.settings, h.max_steps, rounds.patience, extensions)

        def play(task: str, observation: str) -> Program[Rollout]:
            return collector.collect_rollout(observation, random.Random(h.seed("distill", task)))

        tasks, forks = h.training_tasks(rounds.episodes), bool(extensions)
        rollouts = h.rollout("rollouts", self.acting(params), tasks, play, Rollout, forks)
        if self.settings.imagines:
            teacher, scores = {TEACHER: params[TEACHER]}, list[float | None]
            found = h.annotate("teacher", teacher, rollouts, collector.agreements, scores)
            rollouts = [
                Rollout([s._replace(agreement=x) for s, x in zip(steps, each, strict=True)], won)
                for (steps, won), each in zip(rollouts, found, strict=True)
            ]
        h.log({"phase": "experience", **collector.rates(rollouts)})
        return rollouts

    def update_world_model(self, params: RoleParams, rollouts: Sequence[Rollout]) -> RoleParams:
        """Trains the student on the real transitions and on the teacher, which follows it."""
        settings, rounds, examples = self.settings, self.config.rounds, self.new_examples()
        if not settings.trains_world_model:
            return {}
        on_policy = rollouts if settings.is_on_policy else ()
        data = [list(map(examples.for_world_model, rollout.steps)) for rollout in on_policy]
        rehearsals = rounds.rehearsals + len(rollouts) - len(on_policy)
        data += map(examples.states, self._some_demonstrations(rehearsals))
        loss, student, teacher = (
            self.losses(self.config)[WORLD_MODEL].loss,
            params[WORLD_MODEL],
            params[TEACHER],
        )
        student, followed = self.harness.fit_with_ema(
            "world_model", student, data, loss, rounds.world_model, teacher, settings.method.mu
        )
        return {WORLD_MODEL: student, TEACHER: followed or teacher}

    def update_policy(self, params: RoleParams, rollouts: Sequence[Rollout]) -> RoleParams:
        """Trains the policy on demonstrations, on the first labels, and on the gate's decisions."""
        settings, rounds, examples = self.settings, self.config.rounds, self.new_examples()
        kept = [r for r in rollouts if r.success or not settings.learns_from_wins]
        data = [list(filter(None, map(examples.for_policy, r.steps))) for r in kept]
        data += (examples.labelled(Episode.from_json(e)) for e in self.memory.get("_labelled", ()))
        data += map(examples.actions, self._some_demonstrations(rounds.demonstrations))
        return self._fit_policy(params, data, rounds.policy)

    def warm_start(self, params: RoleParams) -> RoleParams:
        """The policy imitates demonstrations. The world model learns those and its rollouts."""
        h, settings, method = self.harness, self.config.warm_start, self.settings.method
        policy = params[POLICY]
        imitates = self.settings.warms_up_policy and POLICY not in self.inherited_roles
        if imitates:
            data, fit = self._warm_start_data(
                h.demonstrations, settings.policy, True, settings.joint
            )
            policy = h.fit(
                "policy", policy, data, JointLoss(settings.state_weight, method.hint_weight), fit
            )

        world = params[WORLD_MODEL]
        if self.settings.warms_up_world_model:
            episodes = self.collect(
                "rollouts", {POLICY: policy}, h.training_tasks(settings.rollouts)
            )
            if not (imitates and settings.joint):
                episodes += self._some_demonstrations(settings.rehearsals or len(h.demonstrations))
            data, fit = self._warm_start_data(episodes, settings.world_model, False, True)
            loss = JointLoss(1.0, method.hint_weight)
            world = h.fit("world_model", policy if settings.joint else world, data, loss, fit)
        weights = {POLICY: policy, WORLD_MODEL: world, TEACHER: world, REFLECTOR: policy}
        return {role: weights[role] for role in self.roles(self.config)}

    def reflection_init(self, params: RoleParams) -> RoleParams:
        """The policy learns to reflect, from the returns of its drafts and the expert's actions."""
        h, settings = self.harness, self.config.reflection_init
        shown = _stand_ins(self.config, h.env, h.demonstrations)
        rule = ReturnLabeller(self.prompts, self.config.returns, h.env.has_expert)
        labeller = FirstLabeller(self.training_agent(), rule, settings, h.max_steps)

        def play(task: str, observation: str) -> Program[Episode]:
            rng = random.Random(h.seed("labels", task))
            return labeller.label_episode(task, observation, shown.get(task), rng)

        tasks = draw_tasks(list(shown) or h.env.tasks("train"), settings.episodes, h.seed("tasks"))
        episodes = h.rollout("rollouts", self.acting(params), tasks, play, Episode, privileged=True)
        self.memory = {"_labelled": [episode.to_json() for episode in episodes]}
        rate = metrics.mean(s.revised for e in episodes for s in e.steps if s.revised is not None)
        h.log({"phase": "experience", "revise_label_rate": rate or 0.0})

        examples = self.new_examples()
        data = [examples.labelled(episode, imitate=True) for episode in episodes]
        data += map(examples.actions, self._some_demonstrations(settings.demonstrations))
        return params | self._fit_policy(params, data, settings.policy)

    def calibration(self, params: RoleParams) -> RoleParams:
        """The weights stay. The gate gets the thresholds that are worth most on `tuning` tasks."""
        greedy = functools.partial(self.reflecting_agent, Policy(self.prompts))
        self.memory = {"gate": calibration.choose_gate(self, params, greedy)}
        return params

    def train(self, stage: str, params: RoleParams) -> RoleParams:
        is_round = stage.startswith("round_")
        return self.train_round(params) if is_round else super().train(stage, params)

    def agent(self, initial_observation: str) -> Agent:
        """After the warm start the refinement head is untrained, so the drafts are executed."""
        agent = self.reflecting_agent(self.policy(self.config.eval))
        is_early = self.harness.stage == "warm_start"
        return Agent(agent.policy, WorldModel(self.prompts), agent.reflector) if is_early else agent

    def training_agent(self) -> Agent:
        """Returns the agent of training episodes. It writes a rationale even for a kept draft."""
        agent = self.reflecting_agent(self.policy(self.config.rollout))
        if isinstance(agent, ComapAgent) and self.settings.writes_rationale:
            agent.min_p = -1.0
        return agent

    def reflecting_agent(self, policy: Policy, gate: Record | None = None) -> Agent:
        """Returns the agent of these settings. `gate`, or else a calibrated one, has thresholds."""
        settings, gate = self.settings, gate or self.memory.get("gate", {})
        if not settings.reflects:
            return Agent(policy, WorldModel(self.prompts))
        return ComapAgent(
            policy,
            world_model=(WorldModel if settings.imagines else EmptyWorldModel)(self.prompts),
            reflector=self._reflector(policy),
            tau_p=(tau_p := gate.get("method.tau_p", settings.tau_p)),
            tau_q=gate.get("method.tau_q", settings.tau_q),
            min_p=tau_p,
        )

    def evaluate(
        self, params: RoleParams, split: str, tasks: Sequence[str]
    ) -> tuple[Record, list[Episode]]:
        return evaluation.evaluate(self, self.settings.tau_wm, params, split, tasks)

    def held_out_losses(self, params: RoleParams, episodes: Sequence[Episode]) -> Record:
        return evaluation.held_out_losses(self.harness, self.new_examples(), params, episodes)

    @classmethod
    def validate(cls, config: Config, env: Environment) -> None:
        if config.rounds.labels == "expert" and not env.has_expert:
            raise UserError(f"{env.name} has no expert: set rounds.labels to gate.")
        first = config.reflection_init
        if first.roll_in and (first.replay or not env.has_expert):
            raise UserError(
                "reflection_init.roll_in leaves the demonstrations, so it needs an environment "
                "with an expert, and reflection_init.replay off."
            )

    @classmethod
    def validate_demonstrations(
        cls, config: Config, env: Environment, episodes: Sequence[Episode]
    ) -> None:
        _stand_ins(config, env, episodes)

    def reopen(self, run: Workdir) -> None:
        if migrations.retired_search(run.read_manifest()):
            print(_RETIRED_SEARCH, file=sys.stderr)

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
        return POLICY, WORLD_MODEL, TEACHER, *_reflectors(config)

    @classmethod
    def acting_roles(cls, config: Config) -> tuple[str, ...]:
        return POLICY, WORLD_MODEL, *_reflectors(config)

    @classmethod
    def losses(cls, config: Config) -> dict[str, RoleLoss]:
        method, *_ = settings = settings_of(config)
        world = WorldModelLoss(
            method.hint_weight, settings.eta, method.divergence, settings.state_weight
        )
        policy = PolicyLoss(method.alpha, method.beta, method.ref_weight)
        policies = dict.fromkeys((POLICY, *_reflectors(config)), RoleLoss(policy))
        return {WORLD_MODEL: RoleLoss(world, has_teacher=True), **policies}

    @classmethod
    def describe(cls, config: Config) -> Record:
        labels = config.rounds.labels
        return {"labels": labels, "judge": config.rounds.judge if labels == "hindsight" else None}

    @classmethod
    def privileges(cls, config: Config) -> list[str]:
        rounds, labels = config.rounds, config.rounds.labels if config.rounds.count else None
        initialises = settings_of(config).initialises_reflection
        asks = not config.reflection_init.replay or config.returns.continuation == "expert"
        used = {
            "expert": labels == "expert" or (initialises and asks),
            "forks": initialises
            or labels in ("expert", "hindsight")
            or rounds.probes
            or config.warm_start.probes,
            "reward": initialises or labels in ("expert", "success") or config.calibration.tasks,
        }
        return list(filter(used.get, used))

    @classmethod
    def warm_start_key(cls, config: Config) -> object:
        """The judge and the rationale count because they take room from the history."""
        keys = "rounds.judge", "method.hint_share", "method.hint_weight", "method.state_tail_weight"
        settings = settings_of(config)
        return (
            "comap",
            settings.writes_rationale,
            settings.warms_up_world_model,
            *["no_expert_sft"] * (not settings.warms_up_policy),
            *map(config.values.get, keys),
        )

    @classmethod
    def init_from(cls, config: Config, source: Source) -> StartingPoint:
        if source.stage == "calibration":  # It changed no weight, and this run has its own gate.
            source = source._replace(stage=source.plan.stages[-2])
        start = super().init_from(config, source)
        if source.stage != "warm_start" and set(source.plan.roles) != set(cls.roles(config)):
            raise UserError("init_from and this config differ in method.own_reflector.")
        for role, ablation in (POLICY, "no_expert_sft"), (WORLD_MODEL, "no_world_model_warm_up"):
            is_trained = role in start.roles and ablation not in (
                source.config["method.ablations"] or ()
            )
            if is_trained and ablation in (config.method.ablations or ()):
                raise UserError(f"init_from has a trained {role}, which {ablation} rules out.")
        for key in ("rounds.labels", "rounds.judge") * source.stage.startswith("round_"):
            if (theirs := source.config[key]) != (ours := config.values[key]):
                raise UserError(f"init_from has {key} = {theirs!r}, not {ours!r}.")
        return start

    def reserve(self) -> int:
        """The longest of its branches."""
        chat, limits = self.harness.chat, self.config.prompt
        prompts = PromptBuilder(chat, self.harness.env, limits, reserve=0)
        draft, state = (0,) * limits.max_action_tokens, (0,) * limits.max_observation_tokens
        either, reflector = (
            max(draft, (0,) * limits.max_reflection_tokens),
            self._reflector(Policy(prompts)),
        )
        answer = (
            reflector.before_action("") + draft if isinstance(reflector, RationaleReflector) else ()
        )
        branches = [
            Teacher(prompts, "").branch(either) + 2 * state,
            reflector.branch(draft, state) + either + answer,
        ]
        if (self.config.rounds.labels, self.config.rounds.judge) == ("hindsight", "policy"):
            verdict = max(map(chat.encode, relabelling.ANSWERS), key=len)
            branches.append(relabelling.judge_branch(chat, draft, state, either, state) + verdict)
        return max(map(len, branches)) + 1

    def new_examples(self) -> ComapExamples:
        """Returns a maker of examples, with this stage's random stream at its start."""
        rng, reflector = (
            random.Random(self.harness.seed("hints")),
            self._reflector(Policy(self.prompts)),
        )
        return ComapExamples(self.prompts, self.settings, reflector, rng)

    def _fit_policy(
        self, params: RoleParams, data: Sequence[Sequence[StepExamples]], fit: FitConfig
    ) -> RoleParams:
        """Beside a reflector with its own weights, the policy learns only the terms of drafts."""
        loss, by_role = self.losses(self.config)[POLICY].loss, {POLICY: data}
        if self.settings.method.own_reflector:
            by_role = {POLICY: list(filter(None, map(drafting_only, data))), REFLECTOR: data}
        return {
            role: self.harness.fit(role, params[role], examples, loss, fit)
            for role, examples in by_role.items()
        }

    def _reflector(self, policy: Policy) -> Reflector:
        if self.settings.method.own_reflector:
            policy = dataclasses.replace(policy, role=REFLECTOR)
        return (RationaleReflector if self.settings.writes_rationale else Reflector)(policy)

    def _warm_start_data(
        self, episodes: Sequence[Episode], fit: FitConfig, actions: bool, states: bool
    ) -> tuple[list[list[StepExamples]], FitConfig]:
        examples = self.new_examples()
        if not (states and self.config.warm_start.probes):
            return [examples.from_episode(e, actions, states) for e in episodes], fit
        episodes = [*episodes] * fit.epochs  # Each epoch has probes of its own.
        data = probes.probed_examples(self.harness, examples, episodes, actions)
        return data, msgspec.structs.replace(fit, epochs=1)

    def _some_demonstrations(self, count: int) -> list[Episode]:
        pool = self.harness.demonstrations
        return random.Random(self.harness.seed("rehearsed")).sample(pool, min(count, len(pool)))


def _reflectors(config: Config) -> tuple[str, ...]:
    return (REFLECTOR,) * settings_of(config).method.own_reflector


def _stand_ins(config: Config, env: Environment, shown: Sequence[Episode]) -> dict[str, Episode]:
    """Returns the demonstrations that stand in for the expert, by task, if any do."""
    replays = config.reflection_init.replay or not env.has_expert
    return replayable(shown, env) if replays and settings_of(config).initialises_reflection else {}
