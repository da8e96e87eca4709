"""Plays COMAP's programs on real games with a scripted model in place of a real one."""

import functools
import math

from comap_jax import make_env
from comap_jax.config import resolve
from comap_jax.configs import smoke
from comap_jax.data.chat import Chat
from comap_jax.data.demonstrations import demonstrate
from comap_jax.data.prompt_builder import PromptBuilder
from comap_jax.data.prompt_builder import stock_phrases
from comap_jax.envs import Environment, Game, Outcome
from comap_jax.inference.requests import Act, AskExpert, Fork, Generate, Reply
from comap_jax.methods.comap import prompts
from comap_jax.methods.comap.agent import Agent
from comap_jax.model import scratch

ENV = make_env("household")
REJECTED = ENV.start(ENV.tasks("train")[0]).step("nonsense").observation


@functools.cache
def chat():
    episodes = [demonstrate(ENV, task, 20, noise=0.2) for task in ENV.tasks("train")[:50]]
    texts = [text for e in episodes for s in e.steps for text in (s.action, s.observation)]
    phrases = [*stock_phrases(ENV, False), *stock_phrases(ENV, True), *prompts.PHRASES]
    return Chat(scratch.build_tokenizer(texts, phrases))


def agent(**overrides):
    config = resolve(smoke.get_config(), {"prompt.max_observation_tokens": 64, **overrides})
    reserve = prompts.longest_branch(chat(), config)
    return Agent(PromptBuilder(chat(), ENV, config.prompt, reserve), config, 0.7, 0.9)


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
