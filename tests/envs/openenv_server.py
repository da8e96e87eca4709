"""A small game, served by the real `openenv` package on a free port of 127.0.0.1."""

import contextlib
import random
import socket
import threading

import pydantic
import pytest

FIELDS = {"action_field": "guess", "observation_field": "hint"}


def hints(seed):
    """Returns the opening, and a function from a guess to the reply."""
    secret = random.Random(seed).randint(1, 9)
    return "Guess from 1 to 9.", lambda n: ("Lower.", "Right.", "Higher.")[
        (secret >= n) + (secret > n)
    ]


@contextlib.contextmanager
def serving(games, cut=False):
    """Yields the address of a server that admits so many games, and may `cut` each at once."""
    theirs = pytest.importorskip("openenv.core.env_server", exc_type=ImportError)
    import uvicorn

    class Guess(theirs.Action):
        guess: int = pydantic.Field(ge=1, le=9)

    class Hint(theirs.Observation):
        hint: str

    class CutHint(Hint):
        truncated: bool = True

    class Guessing(theirs.Environment):
        SUPPORTS_CONCURRENT_SESSIONS = True
        state = theirs.State()

        def reset(self, seed=None, **_):
            opening, self.reply = hints(seed)
            return Hint(hint=opening)

        def step(self, action, **_):
            won = (hint := self.reply(action.guess)) == "Right."
            if cut and not won:
                return CutHint(hint=hint, done=True)
            return Hint(hint=hint, done=won, reward=1.0 if won else None)

    app = theirs.create_fastapi_app(Guessing, Guess, Hint, max_concurrent_envs=games)
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
