"""Turns demonstrations and experience into examples for each term of the losses."""

import dataclasses
import random

from ml_collections import ConfigDict

from comap_jax.data.episodes import Episode
from comap_jax.data.tokens import Tokens
from comap_jax.data.transcript import History, Transcript, Utterance
from comap_jax.data.trees import Example, Lesson
from comap_jax.methods.comap import prompts
from comap_jax.methods.comap.experience import Experience
from comap_jax.methods.comap.gates import world_state_gate


@dataclasses.dataclass(frozen=True)
class LessonWriter:
    transcript: Transcript
    method: ConfigDict
    rng: random.Random

    def from_episode(self, episode: Episode, actions: bool, states: bool) -> list[Lesson]:
        """Imitation of its actions, prediction of its next states, or both."""
        lessons: list[Lesson] = []
        for history, reply, step in self.transcript.replay(episode):
            lesson = [self.imitation(history, reply)] if actions and not step.random else []
            lesson += self._transition(history, reply, step.observation) if states else []
            if lesson:
                lessons.append(lesson)
        return lessons

    def for_policy(self, step: Experience) -> Lesson:
        """Reflection and its head, on the state that the world-state gate lets through."""
        draft, imagined, *_ = step.decision
        revision, imitate = step.label
        lesson = [self.imitation(step.history, imitate)] if imitate else []
        if imagined is None:
            return lesson
        adopted = world_state_gate(step.accuracy, self.method.tau_wm)
        future = imagined if adopted else self.transcript.observe(step.draft_outcome)
        prompt = prompts.reflect(self.transcript.chat, draft.tokens, future)
        target = revision or draft
        if target.thought and not self.method.reflection_thoughts:
            target = self.transcript.without_thought(target)
        return [
            *lesson,
            Example("reflection", step.history.tokens, prompt, self._reply(target)),
            Example("refinement", step.history.tokens, prompt, (int(revision is not None),)),
        ]

    def for_world_model(self, step: Experience) -> Lesson:
        """The executed transition, the draft's if it differs, and distillation on the draft's."""
        chat, draft = self.transcript.chat, step.decision.draft
        lesson = self._transition(step.history, step.executed, step.outcome)
        if draft.action != step.executed.action:
            lesson += self._transition(step.history, draft, step.draft_outcome)
        if step.distill_along is not None:
            real = self.transcript.observe(step.draft_outcome)
            lesson.append(
                Example(
                    "distillation",
                    step.history.tokens,
                    prompts.imagine(chat, draft.tokens),
                    self._state(step.distill_along),
                    teacher_prompt=prompts.imagine_with_hint(chat, draft.tokens, real),
                )
            )
        return lesson

    def imitation(self, history: History, reply: Utterance) -> Example:
        return Example("imitation", history.tokens, (), self._reply(reply))

    def state(self, history: History, action: Tokens, observation: str) -> Example:
        """Student mode."""
        prompt = prompts.imagine(self.transcript.chat, action)
        return Example(
            "state", history.tokens, prompt, self._state(self.transcript.observe(observation))
        )

    def hint(self, history: History, action: Tokens, observation: str) -> Example:
        """Teacher mode."""
        real = self.transcript.observe(observation)
        prompt = prompts.imagine_with_hint(self.transcript.chat, action, real)
        return Example("hint", history.tokens, prompt, self._state(real))

    def _transition(self, history: History, action: Utterance, observation: str) -> list[Example]:
        state = self.state(history, action.tokens, observation)
        weights = (1.0,) + (self.method.state_tail_weight,) * (len(state.target) - 1)
        examples = [state._replace(weights=weights)]
        if self.rng.random() < self.method.hint_share:
            examples.append(self.hint(history, action.tokens, observation))
        return examples

    def _reply(self, reply: Utterance) -> Tokens:
        """A target ends with the token that stops it."""
        return reply.tokens + self.transcript.chat.to_user[:1]

    def _state(self, tokens: Tokens) -> Tokens:
        return tokens + self.transcript.chat.to_agent[:1]
