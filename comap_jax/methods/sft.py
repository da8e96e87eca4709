"""Supervised fine-tuning."""

from comap_jax.core import POLICY, Config, Method, NllLoss, RoleParams, Sections
from comap_jax.core.warm_start import ImitationConfig


class Sft(Method):
    """The policy imitates the demonstrations, and acts with no lookahead."""

    sections: Sections = {"warm_start": ImitationConfig}

    @classmethod
    def stages(cls, config: Config) -> list[str]:
        return ["warm_start"]

    def warm_start(self, params: RoleParams) -> RoleParams:
        h, settings = self.harness, self.config.warm_start.policy
        if POLICY in self.inherited_roles:
            return params
        data = list(map(self.examples.actions, h.demonstrations))
        return params | {POLICY: h.fit("policy", params[POLICY], data, NllLoss(), settings)}
