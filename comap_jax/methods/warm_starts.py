"""The two halves of the baselines' warm starts, and the room that a next state takes."""

from collections.abc import Callable, Sequence

from comap_jax.data.episodes import Episode
from comap_jax.inference.requests import Program
from comap_jax.methods.acting import POLICY
from comap_jax.methods.base import Method
from comap_jax.methods.teaching import Likelihood, Writer
from comap_jax.model.transformer import Variables


def state_room(method: Method) -> int:
    """Returns the most tokens that a next state adds after a reply."""
    return len(method.harness.chat.to_user) + method.config.prompt.max_observation_tokens


def fit_policy(method: Method, start: Variables) -> Variables:
    """Imitation. With `warm_start.joint`, the same network learns the next states too."""
    h, settings, write = method.harness, method.config.warm_start, Writer(method.transcript)
    lessons = [write.from_episode(e, actions=True, states=settings.joint) for e in h.demonstrations]
    loss = Likelihood(state_weight=settings.state_weight)
    return h.fit("policy", start, lessons, loss, settings.policy)[0]


def fit_world_model(
    method: Method,
    start: Variables,
    policy: Variables,
    rollout: Callable[[str, str], Program[Episode]],
    demonstrations: Sequence[Episode],
) -> Variables:
    """Learns the next states of the policy's rollouts, and of the `demonstrations`."""
    h, settings, write = method.harness, method.config.warm_start, Writer(method.transcript)
    tasks = h.training_tasks(settings.rollouts)
    episodes = h.play("rollouts", {POLICY: policy}, tasks, rollout, kind=Episode)
    episodes += demonstrations
    lessons = [write.from_episode(e, actions=False, states=True) for e in episodes]
    return h.fit("world_model", start, lessons, Likelihood(), settings.world_model)[0]
