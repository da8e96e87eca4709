"""What an export says of its prompts: the instruction, the caller's duties and a worked example."""

import contextlib
import itertools
import sys
from typing import Any

from comap_jax import plugins
from comap_jax.config import method_of
from comap_jax.core import WORLD_MODEL, Episode, FewShotMethod, Harness, PromptBuilder, WorldModel
from comap_jax.core.backends import LocalBackend
from comap_jax.data.chat import Chat
from comap_jax.data.episodes import read_episodes
from comap_jax.data.prompt_builder import system_prompt
from comap_jax.envs import Environment
from comap_jax.errors import UserError, printable
from comap_jax.model.architecture import Architecture
from comap_jax.model.transformer import Transformer
from comap_jax.runner import inputs, wording
from comap_jax.runner.exported import FORMAT_VERSION
from comap_jax.schema import Config
from comap_jax.types import Record
from comap_jax.workdir import Workdir

_EXAMPLE_STEPS = 3
_TURNS = (
    "Send observations as the user's turns, and add each of the policy's replies, unchanged, as "
    "the assistant's. The chat template writes `system` unless you give a system message."
)
_POLICY = (
    "The command is the reply's first line, or what follows its `Action:`, as the environment's "
    "`command` spells it. These are the policy's own drafts: for the method's whole step, with "
    "any lookahead, advice or search, use --mode=serve."
)
_WORLD_MODEL = (
    "End with the assistant's turn that holds the action, and add the generation prompt. The "
    "model writes the user's next turn."
)
_FEW_SHOT = (
    "The method also shows the policy worked examples that it picks for each task. "
    "`comap_jax.load_agent(run).prompt()` has them."
)
_CONDENSE = "Pass every observation through the environment's `condense` first."
_CUT = "Cut every observation but an episode's first to its first `max_observation_tokens` tokens."
_CUT_TASK = "With prompt.cut, a first observation was also cut if it left no room for one step."
_MARKOV = "Send no earlier turn: begin with the latest observation."
_DROP = (
    "When an observation takes the prompt past `max_history_tokens`, drop old steps for good. Keep "
    "the first observation, and as many of the latest steps, but at least one, as fit in half of "
    "what the first prompt left free."
)
_TOKENS = (
    "comap_jax encodes each turn by itself, keeps replies as they were sampled, and reads the name "
    "of a special token as text. Where encoding the whole prompt gives other tokens, the reply "
    "may differ. So it may in a lower precision than the run's."
)


class Prompting:
    """A run whose environment cannot be had is still exported, with as much as is known."""

    def __init__(self, config: Config, workdir: Workdir, chat: Chat, arch: Architecture) -> None:
        self._config = config
        self._max_history: int | None = None
        self.wording: wording.Wording | None = None
        self.system: str | None = None
        self._examples: tuple[Record | None, Record | None] = None, None
        try:
            found = wording.find(config, workdir.read_manifest(), {})
            worded = wording.TextOnly(config.env.name, found.instruction)
            inputs.check_unchanged(workdir, wording.fingerprint(config, worded))
            self.wording, self.system = found, system_prompt(worded, config.prompt)
            env = wording.text_only(config, found) or wording.open_trusted(config, {})
            with contextlib.closing(env):
                prompts = self._prompts(env, chat, arch)
                if episode := _played(workdir):
                    self._examples = _examples(prompts, episode)
        except (UserError, OSError) as error:
            lacking = "a worked example" if self.system else "the instruction and a worked example"
            print(printable(f"warning: The export lacks {lacking}. {error}"), file=sys.stderr)

    def record(self, role: str) -> Record:
        """Returns `prompting.json` for the policy or the world model."""
        config, imagines = self._config, role == WORLD_MODEL
        condenses = config.prompt.condense and (not self.wording or self.wording.condenses)
        rules = {
            _TURNS: True,
            _POLICY: not imagines,
            _WORLD_MODEL: imagines,
            _FEW_SHOT: not imagines and issubclass(method_of(config), FewShotMethod),
            _CONDENSE: condenses,
            _CUT: True,
            _CUT_TASK: config.prompt.cut,
            _MARKOV: config.prompt.markov,
            _DROP: not config.prompt.markov and self._max_history,
            _TOKENS: True,
        }
        return {
            "format_version": FORMAT_VERSION,
            "system": self.system,
            "rules": [rule for rule, applies in rules.items() if applies],
            "max_observation_tokens": config.prompt.max_observation_tokens,
            "max_history_tokens": self._max_history,
            "example": self._examples[imagines],
        }

    def _prompts(self, env: Environment, chat: Chat, arch: Architecture) -> PromptBuilder:
        """A method that trains nothing is not built, since it may load models of its own."""
        config, kind = self._config, method_of(self._config)
        if not kind.trained_roles(config):
            return PromptBuilder(chat, env, config.prompt, reserve=0)
        no_trainer: Any = None
        backend = LocalBackend(chat, Transformer(arch), {}, no_trainer)
        with plugins.explained(f"Cannot build {config.method.name}"):
            prompts = kind(Harness(config, env, backend)).prompts
        self._max_history = config.prompt.context_length - prompts.reserve
        return prompts


def _played(workdir: Workdir) -> Episode | None:
    """Returns an episode of the latest evaluation on `tuning`, or else of the latest one."""
    if not (records := (workdir.read_results() or {}).get("evaluations")):
        return None
    record = max(reversed(records), key=lambda each: each["split"] == "tuning")
    file = workdir.episodes(record["stage"], record["split"], record.get("repeat", 0))
    return max(read_episodes(file), key=lambda e: (bool(e.steps), e.success), default=None)


def _examples(prompts: PromptBuilder, episode: Episode) -> tuple[Record | None, Record | None]:
    """Returns the prompts of one step, each with what followed it in the episode."""
    if not (steps := list(itertools.islice(prompts.replay(episode), _EXAMPLE_STEPS))):
        return None, None
    history, reply, step = steps[-1]
    _, asked = WorldModel(prompts).prompt(history, reply.tokens)
    policy, world_model = (
        {"messages": prompts.messages(x), "tokens": x, "next": prompts.chat.decode(following)}
        for x, following in (
            (history.tokens, reply.tokens),
            (asked, prompts.encode_observation(step.observation)),
        )
    )
    return policy, world_model
