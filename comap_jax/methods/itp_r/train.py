"""How the policy learns its horizons: warm start, warm-up on labels, actor-critic."""

import functools
import random
from collections.abc import Sequence

from comap_jax.core import (
    POLICY,
    WORLD_MODEL,
    Agent,
    Config,
    Episode,
    Example,
    Method,
    NllLoss,
    Policy,
    Program,
    Record,
    RoleLoss,
    RoleParams,
    Sections,
    StepExamples,
    WarmStartConfig,
    WorldModel,
    metrics,
)
from comap_jax.core.warm_start import fit_policy, fit_world_model, state_room
from comap_jax.methods.itp_r.agent import PHRASES, ItpRConfig, Plan, Planner, Rollout
from comap_jax.methods.itp_r.losses import ActorCriticLoss, WarmUpLoss, td_errors


class ItpR(Method):
    """At each step the policy picks a horizon K, imagines K steps, and acts on the last state."""

    sections: Sections = {"warm_start": WarmStartConfig, "itp_r": ItpRConfig}
    phrases = PHRASES

    @classmethod
    def stages(cls, config: Config) -> list[str]:
        return ["warm_start", "warm_up", "actor_critic"]

    @classmethod
    def roles(cls, config: Config) -> tuple[str, ...]:
        return POLICY, WORLD_MODEL

    @classmethod
    def privileges(cls, config: Config) -> list[str]:
        return ["reward"]

    def reserve(self) -> int:
        note = max(len(self.harness.chat.encode(phrase)) for phrase in self.phrases)
        return super().reserve() + note + state_room(self)

    @classmethod
    def losses(cls, config: Config) -> dict[str, RoleLoss]:
        digits = tuple(range(config.itp_r.max_horizon + 1))  # Any tokens compile alike.
        policy = ActorCriticLoss(digits, config.itp_r.entropy_weight)
        return {WORLD_MODEL: RoleLoss(NllLoss()), POLICY: RoleLoss(policy)}

    def planner(self, policy: Policy | None = None) -> Planner:
        """Returns the agent, which by default samples as in training."""
        policy = policy or self.policy(self.config.rollout)
        return Planner(policy, world_model=WorldModel(self.prompts), settings=self.config.itp_r)

    def warm_start(self, params: RoleParams) -> RoleParams:
        """The policy imitates, and the world model learns what COMAP's does. It is then frozen."""
        policy, joint = fit_policy(self, params[POLICY]), self.config.warm_start.joint
        start, shown = (policy, ()) if joint else (params[WORLD_MODEL], self.harness.demonstrations)
        return {POLICY: policy, WORLD_MODEL: fit_world_model(self, start, policy, shown)}

    def warm_up(self, params: RoleParams) -> RoleParams:
        """Each demonstrated step is labelled with a horizon. The policy learns both."""
        h, settings, planner = self.harness, self.config.itp_r, self.planner()
        labels = h.annotate("labels", params, h.demonstrations, planner.label, list[Plan])
        horizons = [plan.horizon for plans in labels for plan in plans]
        h.log({"phase": "experience", "mean_horizon": metrics.mean(horizons)})

        data = list(map(self.labelled_examples, h.demonstrations, labels))
        loss = WarmUpLoss(planner.digits, settings.horizon_weight)
        return params | {POLICY: h.fit("policy", params[POLICY], data, loss, settings.warm_up)}

    def actor_critic(self, params: RoleParams) -> RoleParams:
        """The policy plays some training tasks, learns from their TD errors, and plays again."""
        h, settings, planner = self.harness, self.config.itp_r, self.planner()
        learner = h.on_one_curve()
        loss = ActorCriticLoss(planner.digits, settings.entropy_weight)
        tasks = h.training_tasks(settings.iterations * settings.episodes)
        random.Random(h.seed("order")).shuffle(tasks)

        def explore(iteration: int, task: str, initial_observation: str) -> Program[Rollout]:
            rng = random.Random(h.seed(iteration, task))
            return planner.explore(initial_observation, h.max_steps, rng)

        for i in range(settings.iterations):
            batch, program = tasks[i :: settings.iterations], functools.partial(explore, i)
            rollouts = h.rollout("rollouts", params, batch, program, Rollout)
            self._log(i + 1, rollouts)
            data = list(map(self.online_examples, rollouts))
            policy = learner.fit("actor_critic", params[POLICY], data, loss, settings.online)
            params = params | {POLICY: policy}
        return params

    def labelled_examples(
        self, demonstration: Episode, labels: Sequence[Plan]
    ) -> list[StepExamples]:
        planner, target_of = self.planner(), self.examples.response_target
        steps = [(h.tokens, r) for h, r, s in self.prompts.replay(demonstration) if not s.random]
        data: list[StepExamples] = []
        for (history, reply), plan in zip(steps, labels, strict=True):
            prompt, target = planner.action_prompt(history, plan), target_of(reply)
            horizon = Example("horizon", planner.control_prompt(history), (), (plan.horizon,))
            data.append([Example("imitation", prompt, (), target), horizon])
        return data

    def online_examples(self, rollout: Rollout) -> list[StepExamples]:
        planner = self.planner()
        deltas = td_errors(rollout, self.config.itp_r.discount)
        data: list[StepExamples] = []
        for (history, plan, reply, value, _), delta in zip(rollout.moves, deltas, strict=True):
            prompt, control = planner.action_prompt(history, plan), planner.control_prompt(history)
            # log pi(a) is a sum over n tokens: n times their mean, with each step weighing 1.
            n = len(reply)
            action = Example("action", prompt, (), reply, [1 / n] * n, value=n * delta)
            horizon = Example("horizon", control, (), (plan.horizon,), value=delta)
            critic = Example("value", control, (), (0,), value=value + delta)
            data.append([action, horizon, critic])
        return data

    def agent(self, initial_observation: str) -> Agent:
        """After the warm start there are no heads yet, and the policy acts at once."""
        policy, is_early = self.policy(self.config.eval), self.harness.stage == "warm_start"
        return Agent(policy, WorldModel(self.prompts)) if is_early else self.planner(policy)

    def episode_metrics(self, episodes: Sequence[Episode]) -> Record:
        horizons = [s.info["horizon"] for e in episodes for s in e.steps if "horizon" in s.info]
        return {
            **super().episode_metrics(episodes),
            "mean_horizon": metrics.mean(horizons),
            **metrics.imagination(episodes, self.harness.env),
        }

    def _log(self, iteration: int, rollouts: Sequence[Rollout]) -> None:
        means = {
            "success_rate": metrics.mean(r.success for r in rollouts),
            "mean_return": metrics.mean(sum(move.reward for move in r.moves) for r in rollouts),
            "mean_horizon": metrics.mean(m.plan.horizon for r in rollouts for m in r.moves),
        }
        self.harness.log({"phase": "experience", "step": iteration, **means})
