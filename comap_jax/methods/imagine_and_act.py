"""Imagine-and-Act, a baseline of the COMAP paper."""

from comap_jax.core import Agent, Decision, History, ImaginingMethod, Program, Reflector


class SecondLookAgent(Agent):
    def act(self, history: History) -> Program[Decision]:
        assert self.world_model and self.reflector
        draft = yield from self.policy.sample(history)
        if not draft.action:
            return Decision(draft)
        imagined = yield from self.world_model.predict(history, draft)
        _, refined, _ = yield from self.reflector.reflect(history, draft, imagined)
        if refined and refined.action != draft.action:
            return Decision(refined, draft, imagined, refined, revised=True)
        return Decision(draft, draft, imagined, refined, revised=False)


class ImagineAndAct(ImaginingMethod):
    """COMAP's step with no gate and no learning: the second response is always executed."""

    def extra_context_tokens(self) -> int:
        branch = Reflector(self.policy(self.config.eval)).branch((), ())
        return len(branch) + self.config.prompt.max_reflection_tokens

    def agent(self, initial_observation: str) -> Agent:
        policy = self.few_shot_policy(initial_observation)
        return SecondLookAgent(policy, self.world_model(policy), Reflector(policy))
