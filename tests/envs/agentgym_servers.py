"""Stand-ins for AgentGym's three servers, written from their source. Any engine may be behind."""

import collections
import itertools
import re

from comap_jax.envs.agentgym.scienceworld import TASKS
from tests.servers import Response, Server

NOT_FOUND = Response({"detail": "Not Found"}, 404)


class _StandIn(Server):
    """A route is the method of its name. `mishaps[route]` are replies that replace the next ones.

    The request is carried out all the same, as when only the reply is lost.
    """

    def __init__(self):
        self.games = {}
        self.mishaps = collections.defaultdict(list)
        self.numbers = itertools.count()
        super().__init__(self._route)

    def bodies(self, path):
        return [request.body for request in self.requests if request.path == path]

    def _route(self, request):
        route = getattr(self, f"{request.method.lower()}_{request.path[1:]}", None)
        if not route:
            return NOT_FOUND
        try:
            reply = route(**(request.body or {}), **request.query)
        except TypeError as error:
            reply = Response({"detail": [{"msg": str(error)}]}, 422)
        except Exception as error:
            reply = self.failure(error)
        return self.mishaps[request.path].pop(0) if self.mishaps[request.path] else reply

    def failure(self, error):
        return {"error": str(error)}

    def post_create(self):
        self.games[handle := next(self.numbers)] = None
        return {"id": handle}

    def require(self, handle, playing=False):
        if handle not in self.games:
            raise ValueError(f"No handle {handle}.")
        if playing and self.games[handle] is None:
            raise ValueError(f"The game on handle {handle} is over.")
        return self.games[handle]


class AlfworldServer(_StandIn):
    """Plays `tasks` of `env`, over and over, as its 2,620 games."""

    def __init__(self, env, tasks):
        self.env, self.tasks = env, list(itertools.islice(itertools.cycle(tasks), 2620))
        super().__init__()

    def post_reset(self, id, game, world_type):
        self.require(id)
        assert world_type == "Text"
        self.games[id] = started = self.env.start(self.tasks[game])
        return {
            "id": id,
            "observation": "\n".join(started.observation.split("\n\n")[1:]),
            "available_actions": started.admissible_actions()[::-1],
            "task_type": self.tasks[game].partition("/")[2],
        }

    def post_step(self, id, action):
        game = self.require(id, playing=True)
        outcome = game.step(action)
        self.games[id] = None if outcome.done else game
        return {
            "observation": re.sub(r"^You arrive at loc \d+\. ", "", outcome.observation),
            "reward": outcome.reward,
            "available_actions": game.admissible_actions()[::-1],
            "done": outcome.done,
        }


class WebShopServer(_StandIn):
    def __init__(self, env):
        self.env = env
        super().__init__()
        self.numbers = itertools.count(48_000_000, 7)

    def failure(self, error):
        return Response(b"Internal Server Error", 500)

    def post_create(self):
        return super().post_create()["id"]

    def post_reset(self, env_idx, session_id):
        self.require(env_idx)
        self.games[env_idx] = self.env.start(str(session_id))
        return [self.games[env_idx].observation, None]

    def post_step(self, env_idx, action):
        outcome = self.games[env_idx].step(action)
        return {
            "state": outcome.observation,
            "reward": outcome.reward,
            "done": outcome.done,
            "info": None,
        }

    def get_available_actions(self, env_idx):
        return self.games[int(env_idx)].available_actions()


class ToySimulator:
    """The calls of the `scienceworld` package. `score N` scores N, and time ends at 100 ticks."""

    def load(self, name, variation):
        self.task, self.score, self.things = f"{name} {variation}", 0, ["a cup", "a pot"]
        self.ticks = 0

    def get_task_description(self):
        return f"Your task is {self.task}."

    def step(self, action):
        before, observation = self.score, "No known action matches that input."
        if match := re.fullmatch(r"score (-?\d+)", action):
            self.score, observation = int(match[1]), f"The dial shows {match[1]}."
            self.ticks += 1
        elif waited := {"wait": 10, "wait1": 1}.get(action.lower()):
            observation = f"You decide to wait for {waited} iterations."
            self.ticks += waited + 1
        elif action == "look around":
            observation = f"You see: {', '.join(self.things)}"
        done = self.ticks > 100 or not 0 <= self.score < 100
        return observation, self.score - before, done, {"score": self.score}

    def close(self):
        pass


class ScienceWorldServer(_StandIn):
    """Each handle has a `simulator()`. `tasks` are the names and variations, by index."""

    def __init__(self, simulator=ToySimulator, tasks=TASKS):
        self.simulator, self.tasks, self.simulators = simulator, tasks, {}
        super().__init__()

    def post_create(self):
        created = super().post_create()
        self.simulators[created["id"]] = self.simulator()
        return created

    def post_reset(self, id, data_idx):
        self.require(id)
        name, variation = self.tasks[data_idx]
        self.games[id] = self.simulators[id]
        self.games[id].load(name, variation)
        task = {"task_name": name, "var_num": variation, "deleted": False}
        task["task_description"] = self.games[id].get_task_description()
        return task | self.post_step(id, "look around")

    def post_step(self, id, action):
        observation, reward, done, info = self.require(id, playing=True).step(action)
        if done:
            self.games[id] = None
        return {"observation": observation, "reward": reward, "score": info["score"], "done": done}

    def post_close(self, id):
        del self.games[id]
        self.simulators.pop(id).close()
        return True
