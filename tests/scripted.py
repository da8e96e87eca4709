"""Stand-ins for a model, which give scripted replies, and a corridor to play in."""

import contextlib
import functools
import math
import types

from comap_jax import make_env
from comap_jax.config import method_of, resolve
from comap_jax.configs import smoke
from comap_jax.core import Agent, Episode, Harness, Policy, Reflector, Step, WorldModel
from comap_jax.core.agent import FORECAST, REFLECT
from comap_jax.core.harness import Progress
from comap_jax.data.chat import Chat
from comap_jax.data.demonstrations import demonstrate
from comap_jax.data.prompt_builder import PromptBuilder, stock_phrases
from comap_jax.envs import Environment, Game, Outcome
from comap_jax.inference.requests import Act, AskExpert, Fork, Generate, Reply
from comap_jax.model import scratch
from comap_jax.schema import PromptConfig

ENV = make_env("household")
REJECTED = ENV.start(ENV.tasks("train")[0]).step("nonsense").observation


def both_prompts(env):
    """The stock phrases without thoughts, and with them."""
    return [p for on in (False, True) for p in stock_phrases(env, PromptConfig(thoughts=on))]


@functools.cache
def chat():
    episodes = [demonstrate(ENV, task, 20, noise=0.2) for task in ENV.tasks("train")[:50]]
    texts = [text for e in episodes for s in e.steps for text in (s.action, s.observation)]
    phrases = [*both_prompts(ENV), FORECAST, REFLECT]
    return Chat(scratch.build_tokenizer(texts, phrases))


def agent(**overrides):
    """An agent of the household with all three parts, and room for one reflection."""
    limits = resolve(smoke.get_config(), {"prompt.max_observation_tokens": 64, **overrides}).prompt
    turns = Reflector(Policy(PromptBuilder(chat(), ENV, limits, 0))).branch((), ())
    texts = limits.max_action_tokens + limits.max_observation_tokens + limits.max_reflection_tokens
    policy = Policy(PromptBuilder(chat(), ENV, limits, len(turns) + texts + 1), 0.7, 0.9)
    return Agent(policy, WorldModel(policy.prompts), Reflector(policy))


class Backend:
    """A backend whose replies are `model(request)`, and whose weights are lists of phases.

    `requests` keeps what was asked, `players` the weights of each rollout, and `fits` what each
    fit was given. A fit appends its phase to the weights, and to a teacher that follows them.
    """

    max_positions = 40960

    def __init__(self, chat, model=None):
        self.chat, self.model, self.trainer, self.phase = chat, model, self, None
        self.requests, self.players, self.fits = [], [], []

    def replicas(self, params, sizes):
        return 1

    @contextlib.contextmanager
    def engines(self, params, sizes, replies, alone):
        self.players.append(params)
        yield functools.partial(_Engine, self, sizes)

    def fit(self, weights, data, loss, settings, seed, report, teacher, decay, checkpointer):
        given = {"data": data, "loss": loss, "settings": settings, "teacher": teacher}
        self.fits.append(types.SimpleNamespace(start=weights, decay=decay, **given))
        return [*weights, self.phase], teacher if decay == 1 else teacher and [*teacher, self.phase]


class _Engine:
    """Answers each request at once, and holds it to the limits that a real engine has."""

    has_full_batch = False

    def __init__(self, backend, capacity, costs):
        self.backend, self.capacity, self.costs, self.busy = backend, capacity, costs, []

    def submit(self, slot, request, seed):
        assert 1 <= request.max_tokens <= self.capacity.length - len(request.prompt)
        self.backend.requests.append(request)
        reply, limit = self.backend.model(request), request.max_tokens
        if len(reply.tokens) > limit:
            reply = Reply(reply.tokens[:limit], reply.log_probs[:limit], None, reply.head)
        self.busy.append((slot, reply))

    def advance(self):
        replies, self.busy = self.busy, []
        return replies


class _Phases(Progress):
    """Tells a backend which phase has begun."""

    def __init__(self, backend):
        super().__init__()
        self.backend = backend

    def next_folder(self, phase):
        self.backend.phase = phase


def method(config, backend, env=None, demonstrations=()):
    """The config's method on a `Backend`, by default in corridors."""
    harness = Harness(config, env or Corridors(), backend, demonstrations)
    harness.progress = _Phases(backend)
    return method_of(config)(harness)


def says(text, p=0.0, q=1.0):
    tokens = chat().encode(text)
    return Reply(tokens, (math.log(q),) * len(tokens), None, p)


def drive(program, replies=(), game=None):
    """Returns a program's result and its requests. It must use up all the replies."""
    replies, requests, answer = list(replies), [], None
    while True:
        try:
            request = program.send(answer)
        except StopIteration as end:
            assert not replies, "some scripted replies were not asked for"
            return end.value, requests
        requests.append(request)
        match request:
            case Generate():
                answer = replies.pop(0)
                if answer.head <= request.min_head:
                    answer = Reply((), (), None, answer.head)
            case Act():
                answer = (request.game or game).step(request.action)
            case Fork():
                answer = (request.game or game).fork()
            case AskExpert():
                answer = (request.game or game).expert_action()


class Corridor(Game):
    """Cells 0 to 3, won at 3. `right` and `walk` move on, `left` moves back, `wait` stays."""

    def __init__(self, cell=0):
        self.cell, self.observation = cell, f"cell {cell}"

    def step(self, action):
        move = {"right": 1, "walk": 1, "left": -1, "wait": 0}.get(action)
        self.cell += move or 0
        self.observation = REJECTED if move is None else f"cell {self.cell}"
        return Outcome(self.observation, float(self.cell == 3), self.cell == 3, self.cell == 3)

    def fork(self):
        return Corridor(self.cell)

    def admissible_actions(self):
        return ["left", "right", "wait", "walk"]

    def expert_action(self):
        return "right"


class Corridors(Environment):
    """Every task is a corridor, made by `game(task)`."""

    name, splits, max_steps, instruction = "corridors", ("train", "tuning"), 6, "Reach cell 3."

    def __init__(self, game=lambda task: Corridor(), workers=0):
        self.game, self.workers = game, workers

    def tasks(self, split):
        return [f"{split}/{number}" for number in range(8)]

    def start(self, task):
        return self.game(task)

    def is_rejection(self, observation):
        return observation == REJECTED


def walk(actions, task="train/0"):
    """An episode in the corridor."""
    game = Corridor()
    outcomes = [game.step(action) for action in actions]
    steps = tuple(Step(a, o.observation) for a, o in zip(actions, outcomes, strict=True))
    return Episode(task, outcomes[-1].success, outcomes[-1].reward, "cell 0", steps)
