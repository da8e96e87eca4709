"""Role-Agent's two uses of the policy as a world: to predict, and to analyse failures."""

import functools
import random
import sys
from collections.abc import Sequence
from typing import Any

from comap_jax.core import (
    POLICY,
    Config,
    Environment,
    Generate,
    Harness,
    History,
    Program,
    Record,
    Response,
    RoleParams,
    Sections,
    Source,
    StartingPoint,
    Tokens,
    UserError,
    WorldModel,
    metrics,
)
from comap_jax.methods.gigpo import Gigpo, discounted, similarity
from comap_jax.methods.grpo import Rollout
from comap_jax.methods.role_agent.analysis import Analyst
from comap_jax.methods.role_agent.config import RoleAgentConfig
from comap_jax.methods.role_agent.curriculum import Curriculum, Failure, Finding

_PREDICT = (
    "Before the game answers: predict the next {} texts that it will show you if you play on as "
    "you intend. Write each on one line, and nothing else."
)


class RoleAgent(Gigpo):
    """GiGPO, in which the policy also plays the world's part twice.

    World-In-Agent: it predicts what its actions lead to, and a good prediction scales the return.
    Agent-In-World: it analyses its failures, and tasks that failed alike are played again.
    """

    sections: Sections = {"role_agent": RoleAgentConfig}

    def __init__(self, harness: Harness) -> None:
        super().__init__(harness)
        settings, chat = self.config.role_agent, harness.chat
        usual = max(round(harness.max_steps / 20), 1)
        self.horizon = usual if settings.horizon is None else settings.horizon
        self.analyst = Analyst(self.prompts, settings)
        self.question = chat.to_user + chat.encode(_PREDICT.format(self.horizon)) + chat.to_agent
        self.answer_tokens = self.horizon * self.config.prompt.max_observation_tokens
        asked = self.horizon and not self.config.warm_start.joint
        harness.widen_context(
            max(
                len(self.question) + self.answer_tokens if asked else 0,
                self.analyst.room() if settings.analysis == "model" else 0,
            )
        )

    @classmethod
    def validate(cls, config: Config, env: Environment) -> None:
        settings, tasks = config.role_agent, config.rl.tasks
        if settings.analysis != "off" and 0 < settings.revisits * tasks <= 0.5:
            raise UserError(
                f"role_agent.revisits ({settings.revisits}) of rl.tasks ({tasks}) rounds to no "
                "task. Raise either, or set role_agent.analysis to off."
            )
        if config.model.from_scratch and settings.analysis == "model":
            raise UserError(
                "A model from scratch cannot write: set role_agent.analysis to rule or off."
            )
        if config.model.from_scratch and settings.horizon != 0 and not config.warm_start.joint:
            raise UserError(
                "A model from scratch predicts nothing unless it has learned to: set "
                "warm_start.joint, or set role_agent.horizon to 0."
            )

    @classmethod
    def init_from(cls, config: Config, source: Source) -> StartingPoint:
        """With `warm_start.joint`, the policy must write the game's turns unasked."""
        has_learned = "warm_start.joint" in source.plan.keys and source.config["warm_start.joint"]
        if config.warm_start.joint and config.role_agent.horizon != 0 and not has_learned:
            raise UserError(
                "warm_start.joint is set, but the policy of init_from has not learned the game's "
                "turns. Start from one that has, unset that, or set role_agent.horizon to 0."
            )
        return super().init_from(config, source)

    # World-In-Agent.

    def roll_out(self, task: str, initial_observation: str) -> Program[Rollout]:
        """A prediction sees the history up to its action alone, so it can be made afterwards.

        It is then not made at all where the return that it would scale is 0. Going backwards, each
        finds its history in the cache.
        """
        rollout = yield from super().roll_out(task, initial_observation)
        steps, returns = list(self.prompts.replay(rollout.episode)), super().returns(rollout)
        real = [
            self.prompts.chat.decode(self.prompts.encode_observation(s.observation))
            for *_, s in steps
        ]
        matches: list[list[float]] = [[] for _ in steps]
        for t, (history, reply, _) in reversed(list(enumerate(steps))):
            if returns[t] and (ahead := real[t : t + self.horizon]):
                predicted = yield from self.predict(history, reply, len(ahead))
                matches[t] = list(map(similarity, predicted, ahead))
        return rollout._replace(matches=matches)

    def predict(self, history: History, reply: Response, count: int) -> Program[list[str]]:
        """Returns up to `count` observations, greedily.

        A network that has learned the game's turns writes them, between its own. Others are asked.
        """
        chat, limits = self.prompts.chat, self.config.prompt
        if not self.config.warm_start.joint:
            prompt = history.tokens + reply.tokens + self.question
            answer = yield Generate(POLICY, prompt, self.answer_tokens)
            lines = map(str.strip, chat.decode(answer.tokens).splitlines())
            return list(filter(None, lines))[:count]

        states: list[str] = []
        action: Tokens = reply.tokens
        while True:
            prompt = history.tokens + WorldModel(self.prompts).branch(action)
            state = yield Generate(POLICY, prompt, limits.max_observation_tokens)
            states.append(chat.decode(state.tokens))
            if len(states) == count:
                return states
            history = self.prompts.append(history, action, state.tokens)
            action = (yield Generate(POLICY, history.tokens, limits.max_action_tokens)).tokens

    def returns(self, rollout: Rollout) -> list[float]:
        """R = R_task (1 + R_prediction)."""
        bonuses = [discounted([*m, 0.0], self.config.rl.discount)[0] for m in rollout.matches]
        return [r * (1 + b) for r, b in zip(super().returns(rollout), bonuses, strict=True)]

    # Agent-In-World.

    def choose_tasks(self, rng: random.Random) -> list[str]:
        fresh = super().choose_tasks(rng)
        count = round(self.config.role_agent.revisits * len(fresh))
        return list(dict.fromkeys([*self.curriculum().draw(count, rng), *fresh]))[: len(fresh)]

    def review(self, iteration: int, params: RoleParams, rollouts: Sequence[Rollout]) -> Record:
        row, settings = super().review(iteration, params, rollouts), self.config.role_agent
        if matches := [m for rollout in rollouts for step in rollout.matches for m in step]:
            row["prediction_match"] = metrics.mean(matches)
        if settings.analysis == "off":
            return row

        curriculum = self.curriculum()
        played = {rollout.episode.task_id for rollout in rollouts}
        row["revisited_tasks"] = len(played & curriculum.priorities.keys())
        failed = [rollout.episode for rollout in rollouts if not rollout.episode.success]
        found: list[Finding | None]
        if settings.analysis == "rule":
            found = [self.analyst.by_rule(curriculum.failures, episode) for episode in failed]
        else:
            program = functools.partial(self.analyst.by_model, curriculum.failures)
            kind: Any = Finding | None
            found = self.harness.annotate("analyses", params, failed, program, kind, iteration)
        if failed and not any(found):
            print(f"warning: none of {len(failed)} analyses could be read.", file=sys.stderr)
        self.memory = curriculum.after(list(filter(None, found)), settings).to_json()
        return row | {"unreadable_analyses": found.count(None)}

    def curriculum(self) -> Curriculum:
        failures = [Failure(**failure) for failure in self.memory.get("failures", ())]
        return Curriculum(failures, self.memory.get("priorities", {})).within(self._training_tasks)

    @functools.cached_property
    def _training_tasks(self) -> frozenset[str]:
        return frozenset(self.harness.env.tasks("train"))
