"""Training examples for what most methods learn: to imitate actions and to predict states."""

import dataclasses

from comap_jax.core.agent import WorldModel
from comap_jax.data.episodes import Episode
from comap_jax.data.prompt_builder import History, PromptBuilder, Response
from comap_jax.data.tokens import Tokens
from comap_jax.data.trees import Example, StepExamples
from comap_jax.training.losses import ModelOutputs, Scalar


@dataclasses.dataclass(frozen=True)
class NllLoss:
    """The sum of each term's mean negative log-likelihood per token."""

    terms: tuple[str, ...] = ("imitation", "state")
    state_weight: float = 1.0

    def __call__(self, outputs: ModelOutputs) -> tuple[Scalar, dict[str, Scalar]]:
        terms = outputs.nll(*self.terms)
        first, *others = (x * self.state_weight if t == "state" else x for t, x in terms.items())
        return sum(others, first), terms


@dataclasses.dataclass(frozen=True)
class ExampleBuilder:
    """The maker of examples for the terms `imitation` and `state`, from episodes."""

    prompts: PromptBuilder

    def actions(self, episode: Episode) -> list[StepExamples]:
        """Returns examples that imitate an episode's actions, but not its random ones."""
        return self.from_episode(episode, actions=True, states=False)

    def states(self, episode: Episode) -> list[StepExamples]:
        """Returns examples that predict an episode's observations."""
        return self.from_episode(episode, actions=False, states=True)

    def from_episode(self, episode: Episode, actions: bool, states: bool) -> list[StepExamples]:
        """Returns examples of an episode's actions, its observations, or both, step by step."""
        steps: list[StepExamples] = []
        for history, response, step in self.prompts.replay(episode):
            examples = [self.imitation(history, response)] if actions and not step.random else []
            examples += self.transition(history, response, step.observation) if states else []
            if examples:
                steps.append(examples)
        return steps

    def transition(self, history: History, action: Response, observation: str) -> list[Example]:
        """Returns all that a world model learns from one real step."""
        return [self.state(history, action.tokens, observation)]

    def imitation(self, history: History, response: Response) -> Example:
        """Returns the example that teaches `response` after `history`."""
        return Example("imitation", history.tokens, (), self.response_target(response))

    def state(self, history: History, action: Tokens, observation: str) -> Example:
        """Returns the example that teaches `observation` after `history` and `action`."""
        target = self.state_target(self.prompts.encode_observation(observation))
        return Example("state", history.tokens, WorldModel(self.prompts).branch(action), target)

    def response_target(self, response: Response) -> Tokens:
        """Returns a response with its stop token. One that the limit cut has none."""
        end = self.prompts.chat.to_user[:1] if response.end is None else response.end
        return response.tokens + end

    def state_target(self, tokens: Tokens) -> Tokens:
        """Returns an observation's tokens with the token that stops them."""
        return tokens + self.prompts.chat.to_agent[:1]
