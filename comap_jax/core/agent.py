"""The parts of an agent: a policy, a world model and a reflector, and the loop that plays them.

Their methods are programs: generators that yield requests to the scheduler, which batches them.
"""

import contextlib
import copy
import dataclasses
import heapq
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from comap_jax.data.chat import Chat
from comap_jax.data.episodes import Episode, Step
from comap_jax.data.prompt_builder import History, PromptBuilder, Response, system_prompt
from comap_jax.data.tokens import Tokens
from comap_jax.envs.base import Outcome
from comap_jax.inference.requests import Act, Fork, Generate, Program, Reply

POLICY, WORLD_MODEL, REFLECTOR = "policy", "world_model", "reflector"
DRAFTS, IMAGINED, REFLECTIONS = "drafts", "imagined states", "reflections"
RATIONALES, REFINED = "rationales", "refined actions"
FORECAST = "Not done yet. That would probably lead to:\n"
REFLECT = "\nRepeat your command, unless it is invalid, useless or harmful: then give a better one."
PREDICT = (
    "That command is not carried out yet. Take the part of the game for one turn: write the text "
    "that it would answer, and nothing else."
)


def with_note(chat: Chat, prompt: Tokens, note: Tokens) -> Tokens:
    """Returns `prompt` with `note` after its latest observation, in the same turn."""
    return prompt[: -len(chat.to_agent)] + note + chat.to_agent


@dataclasses.dataclass(frozen=True)
class Policy:
    """The model that writes actions."""

    prompts: PromptBuilder
    temperature: float = 0.0
    top_p: float = 1.0
    few_shot_prefix: Tokens = ()
    """Worked examples and notes, which it reads before the task."""
    on_policy: bool = False
    """Whether to take every sample as it is, with its log-probabilities at `temperature`."""
    role: str = POLICY
    """Whose weights answer."""

    def sample(self, history: History) -> Program[Response]:
        """Samples the next action."""
        return self.respond(self.prompt(history))

    def respond(self, prompt: Tokens) -> Program[Response]:
        """Samples an action after any prompt, and once more if the reply holds none."""
        limit = self.prompts.settings.max_action_tokens
        for _ in range(2 if self.temperature and not self.on_policy else 1):
            reply = yield self.request(prompt, limit, tempered=self.on_policy, purpose=DRAFTS)
            if (response := self.read(reply)).action:
                break
        return response

    def likeliest(
        self, history: History, count: int, min_probability: float = 0.0
    ) -> Program[list[tuple[Response, float]]]:
        """Returns the greedy action and up to `count - 1` others, with their log-probabilities.

        Each other one leaves an earlier one at the likeliest untried token, and goes on greedily.
        All follow the greedy reply's thought, if it has one.
        """
        prompt, limit = self.prompt(history), self.prompts.settings.max_action_tokens
        found: dict[str, tuple[Response, float]] = {}
        untried, start = [(0.0, Tokens())], None
        for _ in range(2 * count):
            if not untried or len(found) == count:
                break
            _, forced = heapq.heappop(untried)
            purpose = "" if forced else DRAFTS
            reply = yield Generate(
                self.role, prompt, limit, forced=forced, alternatives=count, purpose=purpose
            )
            response = self.read(reply)
            start = self.prompts.action_slice(reply.tokens).start if start is None else start
            if response.action or not found:
                found.setdefault(response.action, (response, sum(response.log_probs[start:])))
            for i in range(max(len(forced), start), len(reply.alternatives)):
                for token, log_prob in reply.alternatives[i][1:]:
                    if (
                        math.exp(total := sum(reply.log_probs[start:i]) + log_prob)
                        >= min_probability
                    ):
                        heapq.heappush(untried, (-total, (*reply.tokens[:i], token)))
        return list(found.values())

    def prompt(self, history: History, note: Tokens = ()) -> Tokens:
        """Returns the history as the policy reads it, with `note` after the latest observation."""
        chat, tokens = self.prompts.chat, history.tokens
        if self.few_shot_prefix:
            system = chat.encode(system_prompt(self.prompts.env, self.prompts.settings))
            start = len(chat.begin + system + chat.after_system)
            tokens = tokens[:start] + self.few_shot_prefix + tokens[start:]
        return with_note(chat, tokens, note) if note else tokens

    def request(self, prompt: Tokens, max_tokens: int, **options: Any) -> Generate:
        """Returns a request to the policy's role, with its sampling settings."""
        return Generate(self.role, prompt, max_tokens, self.temperature, self.top_p, **options)

    def read(self, reply: Reply) -> Response:
        """Returns the action and the thought in a reply, with its log-probabilities."""
        stop = () if reply.stop_log_prob is None else (reply.stop_log_prob,)
        response = self.prompts.parse(reply.tokens)
        return response._replace(end=reply.end, log_probs=reply.log_probs + stop)


@dataclasses.dataclass(frozen=True)
class WorldModel:
    """The model that writes the environment's next turn. It is greedy unless told otherwise."""

    prompts: PromptBuilder
    predicts_outcomes: ClassVar[bool] = False
    """Whether it has learned what `outcome` gives."""

    def predict(
        self, history: History, action: Response, temperature: float = 0, top_p: float = 1
    ) -> Program[Tokens]:
        """Imagines the observation that `action` leads to."""
        role, prompt = self.prompt(history, action.tokens)
        limit = self.prompts.settings.max_observation_tokens
        return (yield Generate(role, prompt, limit, temperature, top_p, purpose=IMAGINED)).tokens

    def outcome(
        self, history: History, action: Tokens, state: Tokens, confidence: float
    ) -> Program[tuple[float | None, bool | None, bool | None]]:
        """Returns the reward, end and success of an imagined state that is so probable."""
        yield from ()
        return None, None, None

    def prompt(self, history: History, action: Tokens) -> tuple[str, Tokens]:
        """Returns the role that predicts, and all that it reads."""
        return WORLD_MODEL, history.tokens + self.branch(action)

    def branch(self, action: Tokens) -> Tokens:
        """Returns what follows the history, in acting and in training alike."""
        return action + self.prompts.chat.to_user

    def decode(self, imagined: Tokens) -> str | None:
        """Returns a prediction's text."""
        return self.prompts.chat.decode(imagined)


@dataclasses.dataclass(frozen=True)
class PromptedWorldModel(WorldModel):
    """A world model with no weights of its own: the policy is asked to play the game's part."""

    policy: Policy

    def prompt(self, history: History, action: Tokens) -> tuple[str, Tokens]:
        chat = self.prompts.chat
        question = chat.encode(PREDICT) + chat.to_agent
        return POLICY, self.policy.prompt(history) + self.branch(action) + question


class Reflection(NamedTuple):
    """A second look at a draft. `refined` and `q` are None if no action was decoded."""

    p: float
    """The refinement head's probability that the draft should be revised."""
    refined: Response | None = None
    q: float | None = None
    """The geometric mean of the probabilities of the refined action's tokens."""
    info: Mapping[str, Any] = {}


@dataclasses.dataclass(frozen=True)
class Reflector:
    """The policy as it reflects: it reads its draft and an imagined state, and answers again."""

    policy: Policy

    def reflect(
        self, history: History, draft: Response, imagined: Tokens, min_p: float = -1
    ) -> Program[Reflection]:
        """Reads `p` from the head, and decodes a refined action only if `p > min_p`."""
        policy, limit = self.policy, self.policy.prompts.settings.max_reflection_tokens
        prompt = policy.prompt(history) + self.branch(draft.tokens, imagined)
        reply = yield policy.request(prompt, limit, min_head=min_p, purpose=REFLECTIONS)
        if not reply.tokens or not (refined := policy.prompts.parse(reply.tokens)).action:
            return Reflection(reply.head)
        return Reflection(reply.head, refined, self.confidence(reply))

    def branch(self, draft: Tokens, imagined: Tokens) -> Tokens:
        """Returns what follows the history, in acting and in training alike."""
        chat = self.policy.prompts.chat
        turn = chat.encode(FORECAST) + imagined + chat.encode(REFLECT)
        return draft + chat.to_user + turn + chat.to_agent

    def confidence(self, reply: Reply | Response) -> float:
        """Returns `q`, which reads the action's tokens and not the thought's."""
        log_probs = reply.log_probs[self.policy.prompts.action_slice(reply.tokens)]
        return math.exp(statistics.fmean(log_probs)) if log_probs else 0.0


class Decision(NamedTuple):
    """The response to execute, and how it was chosen. The fields are those of a `Step`."""

    chosen: Response
    draft: Response | None = None
    imagined: Tokens | None = None
    refined: Response | None = None
    p: float | None = None
    q: float | None = None
    revised: bool | None = None
    info: Mapping[str, Any] = {}


@dataclasses.dataclass
class Agent:
    """What plays one episode. This one executes its policy's sample; a method overrides `act`."""

    policy: Policy
    world_model: WorldModel | None = None
    reflector: Reflector | None = None

    @property
    def prompts(self) -> PromptBuilder:
        return self.policy.prompts

    def start(self, initial_observation: str) -> Program[History]:
        """Returns the first history. An agent may ask its models for advice or a plan here."""
        yield from ()
        return self.prompts.start(initial_observation)

    def act(self, history: History) -> Program[Decision]:
        """Chooses the next action."""
        return Decision((yield from self.policy.sample(history)))

    def fork(self) -> Self:
        """Returns a copy that goes on by itself. Override it if `act` changes a list or dict."""
        return copy.copy(self)

    def record(self, decision: Decision, outcome: Outcome) -> Step:
        """Returns the step that a decision and its outcome make."""
        chosen, draft, imagined, refined, p, q, revised, info = decision
        decode = self.world_model.decode if self.world_model else self.prompts.chat.decode
        return Step(
            chosen.action,
            outcome.observation,
            chosen.thought,
            draft=draft.action if draft else None,
            imagined=None if imagined is None else decode(imagined),
            refined=refined.action if refined else None,
            p=p,
            q=q,
            revised=revised,
            tokens=chosen.tokens,
            draft_tokens=draft.tokens if draft else None,
            end=chosen.end,
            log_probs=chosen.log_probs,
            reward=outcome.reward,
            done=outcome.done,
            truncated=outcome.truncated,
            info=dict(info),
        )


def run_episode(
    agent: Agent,
    task: str,
    initial_observation: str,
    max_steps: int,
    gives_up: Callable[[Sequence[Step]], bool] = lambda steps: False,
) -> Program[Episode]:
    """Plays one episode. Only the chosen responses and their real outcomes enter the history.

    Args:
        agent: Chooses the actions.
        task: The task's id.
        initial_observation: The first observation of its game, which is already started.
        max_steps: The step limit.
        gives_up: Whether to end the episode early, given its steps so far.
    """
    history, steps, reward = (yield from agent.start(initial_observation)), [], 0.0
    for _ in range(max_steps):
        decision = yield from agent.act(history)
        outcome = yield Act(decision.chosen.action)
        steps.append(agent.record(decision, outcome))
        reward += outcome.reward
        if outcome.done or gives_up(steps):
            break
        history = agent.prompts.extend(history, decision.chosen.tokens, outcome.observation)
    return Episode(task, outcome.success, reward, initial_observation, tuple(steps))


def step_in_fork(action: str) -> Program[Outcome]:
    """Returns what an action really leads to, and leaves the episode's own game as it is."""
    with contextlib.closing((yield Fork())) as game:
        return (yield Act(action, game))
