"""How the policy learns its horizons: warm start, warm-up on labels, actor-critic."""

import functools
import random
from collections.abc import Sequence

from ml_collections import ConfigDict

from comap_jax.data.episodes import Episode
from comap_jax.data.trees import Example, Lesson
from comap_jax.evaluation import metrics
from comap_jax.inference.requests import Program
from comap_jax.methods.acting import POLICY, WORLD_MODEL
from comap_jax.methods.base import Method
from comap_jax.methods.figures import imagination_figures
from comap_jax.methods.itp_r.agent import PHRASES, Plan, Planner, Rollout
from comap_jax.methods.itp_r.losses import ActorCriticLoss, WarmUpLoss, td_errors
from comap_jax.methods.teaching import Writer, annotate
from comap_jax.methods.warm_starts import fit_policy, fit_world_model, state_room
from comap_jax.training.checkpoints import State
from comap_jax.workdir import Record


class ItpR(Method):
    phrases = PHRASES

    @classmethod
    def stages(cls, config: ConfigDict) -> list[str]:
        return ["warm_start", "warm_up", "actor_critic"]

    @classmethod
    def roles(cls, config: ConfigDict) -> tuple[str, ...]:
        return POLICY, WORLD_MODEL

    def reserve(self) -> int:
        note = max(len(self.harness.chat.encode(phrase)) for phrase in self.phrases)
        return super().reserve() + note + state_room(self)

    def actor(self, sampling: ConfigDict) -> Planner:
        return Planner(self.transcript, self.config, sampling.temperature, sampling.top_p)

    def warm_start(self, state: State) -> State:
        """The policy imitates, and the world model learns what COMAP's does. It is then frozen."""
        h, joint = self.harness, self.config.warm_start.joint
        policy, actor = fit_policy(self, state[POLICY]), self.actor(self.config.rollout)
        rollout = functools.partial(actor.play, max_steps=h.max_steps, decide=actor.decide_at_once)
        start, unlearned = (policy, ()) if joint else (state[WORLD_MODEL], h.demonstrations)
        world = fit_world_model(self, start, policy, rollout, unlearned)
        return {POLICY: policy, WORLD_MODEL: world}

    def warm_up(self, state: State) -> State:
        """Each demonstrated step is labelled with a horizon. The policy learns both."""
        h, settings, planner = self.harness, self.config.itp_r, self.actor(self.config.rollout)
        labels = annotate(h, "labels", state, planner.label, list[Plan])
        horizons = [plan.horizon for plans in labels for plan in plans]
        h.log({"phase": "experience", "mean_horizon": metrics.mean(horizons)})

        lessons = list(map(self.labelled_lessons, h.demonstrations, labels))
        loss = WarmUpLoss(planner.digits, settings.horizon_weight)
        policy, _ = h.fit("policy", state[POLICY], lessons, loss, settings.warm_up)
        return {**state, POLICY: policy}

    def actor_critic(self, state: State) -> State:
        """The policy plays some training tasks, learns from their TD errors, and plays again."""
        h, settings, planner = self.harness, self.config.itp_r, self.actor(self.config.rollout)
        learner = h.on_one_curve()
        loss = ActorCriticLoss(planner.digits, settings.entropy_weight)
        tasks = h.training_tasks(settings.iterations * settings.episodes)
        random.Random(h.seed("order")).shuffle(tasks)

        def explore(iteration: int, task: str, opening: str) -> Program[Rollout]:
            return planner.explore(opening, h.max_steps, random.Random(h.seed(iteration, task)))

        for i in range(settings.iterations):
            batch, program = tasks[i :: settings.iterations], functools.partial(explore, i)
            rollouts = h.play("rollouts", state, batch, program, kind=Rollout)
            self._log(i + 1, rollouts)
            lessons = list(map(self.online_lessons, rollouts))
            policy, _ = learner.fit("actor_critic", state[POLICY], lessons, loss, settings.online)
            state = {**state, POLICY: policy}
        return state

    def labelled_lessons(self, demonstration: Episode, labels: Sequence[Plan]) -> list[Lesson]:
        planner, write = self.actor(self.config.rollout), Writer(self.transcript)
        steps = [(h.tokens, r) for h, r, s in self.transcript.replay(demonstration) if not s.random]
        lessons: list[Lesson] = []
        for (history, reply), plan in zip(steps, labels, strict=True):
            prompt, target = planner.action_prompt(history, plan), write.reply_target(reply.tokens)
            horizon = Example("horizon", planner.control_prompt(history), (), (plan.horizon,))
            lessons.append([Example("imitation", prompt, (), target), horizon])
        return lessons

    def online_lessons(self, rollout: Rollout) -> list[Lesson]:
        planner = self.actor(self.config.rollout)
        deltas = td_errors(rollout, self.config.itp_r.discount)
        lessons: list[Lesson] = []
        for (history, plan, reply, value, _), delta in zip(rollout.moves, deltas, strict=True):
            prompt, control = planner.action_prompt(history, plan), planner.control_prompt(history)
            # log pi(a) is a sum over n tokens: n times their mean, with each step weighing 1.
            n = len(reply)
            action = Example("action", prompt, (), reply, [1 / n] * n, value=n * delta)
            horizon = Example("horizon", control, (), (plan.horizon,), value=delta)
            critic = Example("value", control, (), (0,), value=value + delta)
            lessons.append([action, horizon, critic])
        return lessons

    def episode(self, task: str, opening: str) -> Program[Episode]:
        """After the warm start there are no heads yet, and the policy acts at once."""
        planner = self.actor(self.config.eval)
        decide = planner.decide_at_once if self.harness.stage == "warm_start" else planner.decide
        return planner.play(task, opening, self.harness.max_steps, decide)

    def task_figures(self, episodes: Sequence[Episode]) -> Record:
        horizons = [step.horizon for e in episodes for step in e.steps if step.horizon is not None]
        return {
            **super().task_figures(episodes),
            "mean_horizon": metrics.mean(horizons),
            **imagination_figures(self.actor(self.config.eval), episodes),
        }

    def _log(self, iteration: int, rollouts: Sequence[Rollout]) -> None:
        means = {
            "success_rate": metrics.mean(r.success for r in rollouts),
            "mean_return": metrics.mean(sum(move.reward for move in r.moves) for r in rollouts),
            "mean_horizon": metrics.mean(m.plan.horizon for r in rollouts for m in r.moves),
        }
        self.harness.log({"phase": "experience", "step": iteration, **means})
