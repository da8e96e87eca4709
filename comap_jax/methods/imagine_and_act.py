"""Imagine-and-Act, a baseline of the COMAP paper."""

from comap_jax.core import (
    POLICY,
    Agent,
    Config,
    Decision,
    History,
    ImaginingMethod,
    NllLoss,
    Program,
    Reflector,
    RoleLoss,
    RoleParams,
    Section,
    Sections,
)
from comap_jax.core.warm_start import fit_policy


class SecondLookAgent(Agent):
    """An agent that imagines each draft's outcome, reflects, and takes any revised action."""

    def act(self, history: History) -> Program[Decision]:
        assert self.world_model and self.reflector
        draft = yield from self.policy.sample(history)
        if not draft.action:
            return Decision(draft)
        imagined = yield from self.world_model.predict(history, draft)
        refined = (yield from self.reflector.reflect(history, draft, imagined)).refined
        if refined and refined.action != draft.action:
            return Decision(refined, draft, imagined, refined, revised=True)
        return Decision(draft, draft, imagined, refined, revised=False)


class ImagineAndActConfig(Section):
    """The choice between a frozen policy and one that is fine-tuned on demonstrations first."""

    sft: bool = False  #: The policy first imitates the demonstrations


class ImagineAndAct(ImaginingMethod):
    """COMAP's step with no gate and no learning: the second response is always executed."""

    sections: Sections = {"imagine_and_act": ImagineAndActConfig}

    @classmethod
    def losses(cls, config: Config) -> dict[str, RoleLoss]:
        policy = {POLICY: RoleLoss(NllLoss())} if config.imagine_and_act.sft else {}
        return policy | super().losses(config)

    @classmethod
    def warm_start_key(cls, config: Config) -> object:
        return None if config.imagine_and_act.sft else super().warm_start_key(config)

    def warm_start(self, params: RoleParams) -> RoleParams:
        if self.config.imagine_and_act.sft:
            params = params | {POLICY: fit_policy(self, params[POLICY])}
        return super().warm_start(params)

    def extra_context_tokens(self) -> int:
        branch = Reflector(self.policy(self.config.eval)).branch((), ())
        return len(branch) + self.config.prompt.max_reflection_tokens

    def agent(self, initial_observation: str) -> Agent:
        policy = self.few_shot_policy(initial_observation)
        return SecondLookAgent(policy, self.world_model(policy), Reflector(policy))
