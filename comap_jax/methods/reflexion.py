"""Reflexion (arXiv 2303.11366)."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

from comap_jax.core import (
    Agent,
    Episode,
    FewShotMethod,
    Policy,
    PositiveInt,
    Program,
    Record,
    RoleParams,
    Section,
    Sections,
    Start,
    Step,
    Tokens,
    run_episode,
)

_NOTE = "Your note after a failed try at the task below:\n"
_GAP = "\n\n"
_REVIEW = (
    "\n\nThis try is over, and it failed. Give no command now. Write a short note for your next "
    "try at the same task: what went wrong, and which steps to take instead."
)


class ReflexionConfig(Section):
    """The limits on a task's trials, and on the notes that are carried between them."""

    trials: PositiveInt = 12  #: Most trials of a task
    notes: PositiveInt = 3  #: Latest notes that a trial is shown
    note_tokens: PositiveInt = 256  #: Most tokens of a note
    repeats: PositiveInt = 3  #: Repeats of an action, with the same reply, that end a trial


class Retries(NamedTuple):
    """The last trial of a task, and the reflections that were written on the way to it."""

    last: Episode
    notes: list[str]
    """One for each earlier trial."""


class Reflexion(FewShotMethod):
    """After a failed trial, a frozen policy writes a note, and tries the task again."""

    sections: Sections = {"reflexion": ReflexionConfig}

    def extra_context_tokens(self) -> int:
        settings, encode = self.config.reflexion, self.harness.chat.encode
        note = len(encode(_NOTE) + encode(_GAP)) + settings.note_tokens
        return settings.notes * note + len(encode(_REVIEW)) + settings.note_tokens

    def trial(self, policy: Policy, task: str, initial_observation: str) -> Program[Episode]:
        """Plays ReAct until the game ends, the steps run out, or the agent is stuck."""
        stuck = functools.partial(_stuck, repeats=self.config.reflexion.repeats)
        return run_episode(Agent(policy), task, initial_observation, self.harness.max_steps, stuck)

    def retry(self, episode: Episode, initial_observation: str) -> Program[Retries]:
        """Writes a note on each failed trial and plays again, until one wins or none is left."""
        settings, chat = self.config.reflexion, self.harness.chat
        policy, notes = self.few_shot_policy(episode.initial_observation), list[Tokens]()
        question = chat.encode(_REVIEW)
        while not episode.success and len(notes) + 1 < settings.trials:
            *_, (history, reply, step) = self.prompts.replay(episode)
            history = self.prompts.extend(history, reply.tokens, step.observation)
            note = yield policy.request(policy.prompt(history, question), settings.note_tokens)
            if notes:
                initial_observation = yield Start(episode.task_id)
            notes.append(note.tokens)
            recalled = [
                chat.encode(_NOTE) + n + chat.encode(_GAP) for n in notes[-settings.notes :]
            ]
            policy = self.few_shot_policy(initial_observation, notes=sum(recalled, ()))
            episode = yield from self.trial(policy, episode.task_id, initial_observation)
        return Retries(episode, [chat.decode(note) for note in notes])

    def evaluate(
        self, params: RoleParams, split: str, tasks: Sequence[str]
    ) -> tuple[Record, list[Episode]]:
        """The episodes, and so `success_rate`, are the first trial's, as with any other method."""
        h, trials = self.harness, self.config.reflexion.trials
        episodes = h.rollout(
            f"{split}/episodes",
            params,
            [(task, 0) for task in tasks],
            lambda task, seen: self.trial(self.few_shot_policy(seen), task, seen),
            Episode,
        )
        record = self.episode_metrics(episodes)
        failed = {e.task_id: e for e in episodes if not e.success and trials > 1}
        retries = h.rollout(
            f"{split}/retries",
            params,
            [(task, 1) for task in failed],
            lambda task, seen: self.retry(failed[task], seen),
            Retries,
        )
        h.keep({"last_trials": [last.to_json() for last, _ in retries]})
        won_at = {e.task_id: 1 for e in episodes if e.success}
        won_at |= {last.task_id: len(notes) + 1 for last, notes in retries if last.success}
        by_trial = [sum(n <= i + 1 for n in won_at.values()) / len(tasks) for i in range(trials)]
        record |= {
            "trials": trials,
            "first_trial_success_rate": by_trial[0],
            "best_of_n_success_rate": by_trial[-1],
            "success_by_trial": by_trial,
            "won_at_trial": won_at,
            "retry_costs": dataclasses.asdict(h.last_costs),
            "notes": {task: [] for task in tasks} | {e.task_id: notes for e, notes in retries},
        }
        return record, episodes


def _stuck(steps: Sequence[Step], repeats: int) -> bool:
    """Whether the latest step has come `repeats` more times just before it, to the same reply."""
    latest = [(step.action, step.observation) for step in steps[-repeats - 1 :]]
    return len(latest) > repeats and len(set(latest)) == 1
