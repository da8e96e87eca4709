"""Turns demonstrations and experience into examples for each term of the losses."""

import dataclasses
import random
from collections.abc import Sequence

from ml_collections import ConfigDict

from comap_jax.config import ablated
from comap_jax.data.episodes import Episode
from comap_jax.data.tokens import Tokens
from comap_jax.data.transcript import History, Utterance
from comap_jax.data.trees import Example, Lesson
from comap_jax.methods.comap import prompts
from comap_jax.methods.comap.experience import Experience
from comap_jax.methods.comap.gates import adoption_threshold, world_state_gate
from comap_jax.methods.comap.probes import Probes
from comap_jax.methods.teaching import Writer


@dataclasses.dataclass(frozen=True)
class LessonWriter(Writer):
    method: ConfigDict
    rng: random.Random

    def for_policy(self, step: Experience) -> Lesson:
        """Reflection and its head, on the state that the world-state gate lets through."""
        draft, imagined, *_ = step.decision
        revision, imitate, doubt = step.label
        lesson = [self.imitation(step.history, imitate)] if imitate else []
        if imagined is None:
            return lesson
        adopted = world_state_gate(step.accuracy, adoption_threshold(self.method))
        blind = ablated(self.method, "no_future_state")  # Then nothing was imagined.
        future = imagined if adopted or blind else self.transcript.observe(step.draft_outcome)
        prompt = prompts.reflect(self.transcript.chat, draft.tokens, future)
        head = Example("refinement", step.history.tokens, prompt, (int(bool(revision or doubt)),))
        if doubt:
            return [*lesson, head]
        target = revision or draft
        if target.thought and not self.method.reflection_thoughts:
            target = self.transcript.without_thought(target)
        reply = self.reply_target(target.tokens)
        return [*lesson, Example("reflection", step.history.tokens, prompt, reply), head]

    def for_world_model(self, step: Experience) -> Lesson:
        """The executed transition, the draft's if it differs, and distillation on the draft's."""
        chat, draft = self.transcript.chat, step.decision.draft
        lesson = self.transition(step.history, step.executed, step.outcome)
        if draft.action != step.executed.action:
            lesson += self.transition(step.history, draft, step.draft_outcome)
        lesson += self.beginnings(step.history, step.probes)
        if step.distill_along is not None:
            real = self.transcript.observe(step.draft_outcome)
            lesson.append(
                Example(
                    "distillation",
                    step.history.tokens,
                    prompts.imagine(chat, draft.tokens),
                    self.state_target(step.distill_along),
                    teacher_prompt=prompts.imagine_with_hint(chat, draft.tokens, real),
                )
            )
        return lesson

    def probed(self, episode: Episode, actions: bool, probes: Sequence[Probes]) -> list[Lesson]:
        """An episode's next states, perhaps its actions, and the probes of its first steps."""
        lessons = self.from_episode(episode, actions, states=True)
        for t, tried in enumerate(probes):
            history = History(lessons[t][0].history, ())
            lessons[t] = [*lessons[t], *self.beginnings(history, tried)]
        return lessons

    def beginnings(self, history: History, probes: Probes) -> list[Example]:
        """Each outcome's first token, which is enough to tell whether the action worked."""
        states = [self.state(history, action.tokens, outcome) for action, outcome in probes]
        return [state._replace(target=state.target[:1]) for state in states]

    def hint(self, history: History, action: Tokens, observation: str) -> Example:
        """Teacher mode."""
        real = self.transcript.observe(observation)
        prompt = prompts.imagine_with_hint(self.transcript.chat, action, real)
        return Example("hint", history.tokens, prompt, self.state_target(real))

    def transition(self, history: History, action: Utterance, observation: str) -> list[Example]:
        state = self.state(history, action.tokens, observation)
        weights = (1.0,) + (self.method.state_tail_weight,) * (len(state.target) - 1)
        examples = [state._replace(weights=weights)]
        if self.rng.random() < self.method.hint_share:
            examples.append(self.hint(history, action.tokens, observation))
        return examples
