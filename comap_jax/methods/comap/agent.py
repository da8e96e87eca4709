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
)

TEACHER = "teacher"
HINT, RESTATE = "The true result is:\n", "\nIn other words:\n"


@dataclasses.dataclass(kw_only=True)
class ComapAgent(Agent):
    """An agent that reflects on its draft's imagined outcome, and revises if the gate lets it."""

    world_model: WorldModel
    reflector: Reflector
    tau_p: float
    tau_q: float

    def act(self, history: History) -> Program[Decision]:
        draft = yield from self.policy.sample(history)
        if not draft.action:
            return Decision(draft)
        imagined = yield from self.world_model.predict(history, draft)
        p, refined, q = yield from self.reflector.reflect(history, draft, imagined, self.tau_p)
        if refined and action_gate(
            p, q or 0.0, refined.action != draft.action, self.tau_p, self.tau_q
        ):
            return Decision(refined, draft, imagined, refined, p, q, revised=True)
        return Decision(draft, draft, imagined, refined, p, q, revised=False)


def action_gate(p: float, q: float, differs: bool, tau_p: float, tau_q: float) -> bool:
    """Whether to execute the refined action in place of the draft."""
    return p > tau_p and q > tau_q and differs


def world_state_gate(delta_f1: float, tau_wm: float) -> bool:
    """Whether the policy learns to reflect on the imagined state, and not on the real one."""
    return delta_f1 >= tau_wm


def teacher_branch(world_model: WorldModel, action: Tokens, real: Tokens) -> Tokens:
    """Returns the student's branch with the real next state as a hint, as the teacher reads it."""
    encode = world_model.prompts.chat.encode
    return world_model.branch(action) + encode(HINT) + real + encode(RESTATE)


class EmptyWorldModel(WorldModel):
    """A world model that imagines nothing, so that reflection has no future state."""

    def predict(
        self, history: History, action: Response, *_: float, **__: float
    ) -> Program[Tokens]:  # type: ignore[override]
        yield from ()
        return ()

    def decode(self, imagined: Tokens) -> None:
        return None
