"""Reflexion (arXiv 2303.11366): after a failed trial, write a note, and try the task again."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from comap_jax.data.episodes import Episode, Step
from comap_jax.data.tokens import Tokens
from comap_jax.inference.requests import Act, Generate, Program, Start
from comap_jax.methods.acting import POLICY
from comap_jax.methods.prompting.agent import Agent
from comap_jax.methods.prompting.base import Prompting
from comap_jax.training.checkpoints import State
from comap_jax.workdir import Record

_NOTE = "Your note after a failed try at the task below:\n"
_GAP = "\n\n"
_REVIEW = (
    "\n\nThis try is over, and it failed. Give no command now. Write a short note for your next "
    "try at the same task: what went wrong, and which steps to take instead."
)


class Retries(NamedTuple):
    last: Episode
    notes: list[str]
    """One for each earlier trial."""


class Reflexion(Prompting):
    def own_room(self) -> int:
        settings, encode = self.config.reflexion, self.harness.chat.encode
        note = len(encode(_NOTE) + encode(_GAP)) + settings.note_tokens
        return settings.notes * note + len(encode(_REVIEW)) + settings.note_tokens

    def episode(self, task: str, opening: str) -> Program[Episode]:
        return self.trial(self.agent(opening), task, opening)

    def trial(self, agent: Agent, task: str, opening: str) -> Program[Episode]:
        """Plays ReAct until the game ends, the steps run out, or the agent is stuck."""
        history, steps, reward = self.transcript.start(opening), [], 0.0
        for _ in range(self.harness.max_steps):
            choice = yield from agent.decide_at_once(history)
            outcome = yield Act(choice.chosen.action)
            steps.append(agent.record(choice, outcome.observation))
            reward += outcome.reward
            history = self.transcript.extend(history, choice.chosen.tokens, outcome.observation)
            if outcome.done or _stuck(steps, self.config.reflexion.repeats):
                break
        return Episode(task, outcome.success, reward, opening, tuple(steps))

    def retry(self, episode: Episode, opening: str) -> Program[Retries]:
        """Writes a note on each failed trial and plays again, until one wins or none is left."""
        settings, chat = self.config.reflexion, self.harness.chat
        agent, notes = self.agent(episode.initial_observation), list[Tokens]()
        while not episode.success and len(notes) + 1 < settings.trials:
            *_, (history, reply, step) = self.transcript.replay(episode)
            history = self.transcript.extend(history, reply.tokens, step.observation)
            prompt = agent.asking(history, chat.encode(_REVIEW))
            note = yield Generate(
                POLICY, prompt, settings.note_tokens, agent.temperature, agent.top_p
            )
            if notes:
                opening = yield Start(episode.task_id)
            notes.append(note.tokens)
            recalled = [
                chat.encode(_NOTE) + n + chat.encode(_GAP) for n in notes[-settings.notes :]
            ]
            agent = self.agent(opening, notes=sum(recalled, ()))
            episode = yield from self.trial(agent, episode.task_id, opening)
        return Retries(episode, [chat.decode(note) for note in notes])

    def evaluate(
        self, state: State, split: str, tasks: Sequence[str]
    ) -> tuple[Record, list[Episode]]:
        """The episodes, and so `success_rate`, are the first trial's, as with any other method."""
        h, trials = self.harness, self.config.reflexion.trials
        record, episodes = super().evaluate(state, split, tasks)
        failed = {e.task_id: e for e in episodes if not e.success and trials > 1}
        retries = h.play(
            f"{split}/retries",
            state,
            [(task, 1) for task in failed],
            lambda task, opening: self.retry(failed[task], opening),
            kind=Retries,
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
