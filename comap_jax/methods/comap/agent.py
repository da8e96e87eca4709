"""One COMAP step: draft, imagine, reflect, gate. Its parts are in `core/agent.py`."""

import dataclasses

from comap_jax.core import (
    Agent,
    Decision,
    History,
    Program,
    Reflector,
    Response,
    Tokens,
    WorldModel,
    metrics,
)
from comap_jax.core.agent import FORECAST, RATIONALES, REFINED, Reflection

TEACHER = "teacher"
HINT, RESTATE = "The true result is:\n", "\nIn other words:\n"
_EXPLAIN = (
    "\nSay in one line whether that helps with the task. Then repeat your command, unless it is "
    "invalid, useless or harmful: then give a better one."
)
_THOUGHT, _ACTION = "Thought:", "\nAction:"


@dataclasses.dataclass(kw_only=True)
class ComapAgent(Agent):
    """An agent that reflects on its draft's imagined outcome, and revises if the gate lets it."""

    world_model: WorldModel
    reflector: Reflector
    tau_p: float
    tau_q: float
    min_p: float
    """No reflection is decoded unless `p` is above this. In evaluation it is `tau_p`."""

    def act(self, history: History) -> Program[Decision]:
        draft = yield from self.policy.sample(history)
        if not draft.action:
            return Decision(draft)
        imagined = yield from self.world_model.predict(history, draft)
        p, refined, q, info = yield from self.reflector.reflect(
            history, draft, imagined, self.min_p
        )
        if refined and action_gate(
            p, q or 0, refined.action != draft.action, self.tau_p, self.tau_q
        ):
            return Decision(refined, draft, imagined, refined, p, q, True, info)
        return Decision(draft, draft, imagined, refined, p, q, False, info)


def action_gate(p: float, q: float, differs: bool, tau_p: float, tau_q: float) -> bool:
    """Whether to execute the refined action in place of the draft."""
    return p > tau_p and q > tau_q and differs


def world_state_gate(agreement: float, tau_wm: float) -> bool:
    """Whether the policy learns to reflect on the student's state, and not on the real one."""
    return agreement >= tau_wm


@dataclasses.dataclass(frozen=True)
class Teacher(WorldModel):
    """The world model's moving average, which is also shown the real next state."""

    real: str

    def prompt(self, history: History, action: Tokens) -> tuple[str, Tokens]:
        return TEACHER, history.tokens + self.branch(action)

    def branch(self, action: Tokens) -> Tokens:
        encode, real = self.prompts.chat.encode, self.prompts.encode_observation(self.real)
        return super().branch(action) + encode(HINT) + real + encode(RESTATE)

    def agreement(
        self, history: History, current: str, action: Response, student: str
    ) -> Program[float]:
        """Returns the F1 between the facts that each of the two says the action has changed."""
        own, facts = (
            self.prompts.chat.decode((yield from self.predict(history, action))),
            self.prompts.env.facts,
        )
        return metrics.delta_f1(facts(current), facts(student), facts(own))


class RationaleReflector(Reflector):
    """A reflector that writes one line of reasons before its action. That line gets no loss."""

    def reflect(
        self, history: History, draft: Response, imagined: Tokens, min_p: float = -1
    ) -> Program[Reflection]:
        policy, prompts, limits = self.policy, self.policy.prompts, self.policy.prompts.settings
        prompt = policy.prompt(history) + self.branch(draft.tokens, imagined)
        written = yield policy.request(
            prompt, limits.max_reflection_tokens, min_head=min_p, purpose=RATIONALES
        )
        if written.head <= min_p:
            return Reflection(written.head)
        rationale = prompts.chat.decode(written.tokens).partition("\n")[0].strip()
        prompt += self.before_action(rationale)
        reply = yield policy.request(prompt, limits.max_action_tokens, purpose=REFINED)
        if not (parsed := prompts.parse(reply.tokens)).action:
            return Reflection(written.head, info={"rationale": rationale})
        refined, q = prompts.without_thought(parsed), self.confidence(reply)
        return Reflection(written.head, refined, q, {"rationale": rationale})

    def branch(self, draft: Tokens, imagined: Tokens) -> Tokens:
        chat = self.policy.prompts.chat
        turn = chat.encode(FORECAST) + imagined + chat.encode(_EXPLAIN)
        return draft + chat.to_user + turn + chat.to_agent + chat.encode(_THOUGHT)

    def before_action(self, rationale: str) -> Tokens:
        """Returns what stands between the branch and the refined action."""
        encode, limits = self.policy.prompts.chat.encode, self.policy.prompts.settings
        return encode(f" {rationale}")[: limits.max_reflection_tokens] + encode(_ACTION)


class EmptyWorldModel(WorldModel):
    """A world model that imagines nothing, so that reflection has no future state."""

    def predict(
        self, history: History, action: Response, temperature: float = 0, top_p: float = 1
    ) -> Program[Tokens]:
        yield from ()
        return ()

    def decode(self, imagined: Tokens) -> None:
        return None
