"""Fetching the games, from a server on the loopback interface."""

import functools
import hashlib
import http.server
import threading
import types
import zipfile

import pytest

from comap_jax.envs import make_env
from comap_jax.envs.alfworld import download
from comap_jax.errors import UserError

GAME = "json_2.1.1/train/task/trial/game.tw-pddl"


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Points the download at a local server, and the cache at an empty folder."""
    served = tmp_path / "served"
    served.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    server = http.server.HTTPServer(("127.0.0.1", 0), handler)
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()

    def stop():
        server.shutdown()
        server.server_close()

    url = f"http://127.0.0.1:{server.server_port}/games.zip"
    monkeypatch.setattr(download, "GAMES_URL", url)
    monkeypatch.setattr(download.platformdirs, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.delenv("ALFWORLD_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    cache = tmp_path / "comap_jax" / "alfworld"

    def publish(name, text="{}", official=True):
        with zipfile.ZipFile(served / "games.zip", "w") as archive:
            archive.writestr(name, text)
        if official:
            digest = hashlib.sha256((served / "games.zip").read_bytes()).hexdigest()
            monkeypatch.setattr(download, "GAMES_SHA256", digest)

    yield types.SimpleNamespace(url=url, publish=publish, cache=cache, stop=stop, server=server)
    stop()
    thread.join()


def test_it_fetches_once_with_a_progress_bar(release, capsys):
    release.publish(GAME)
    assert download.cached_games() == release.cache
    assert "100%" in capsys.readouterr().err
    assert [path.name for path in release.cache.iterdir()] == ["json_2.1.1"]
    release.stop()
    assert (download.cached_games() / GAME).read_text() == "{}"


def test_fetched_games_can_be_played(release, alfworld_data, small_game, solve):
    name = f"json_2.1.1/{small_game}/game.tw-pddl"
    release.publish(name, (alfworld_data / name).read_text())
    assert solve(make_env("alfworld").start(small_game))


class Broken(http.server.BaseHTTPRequestHandler):
    """Answers with the server's `status`, and hangs up before the end of the body."""

    def do_GET(self):
        self.send_response(self.server.status)
        self.send_header("Content-Length", 1000)
        self.end_headers()
        self.wfile.write(b"PK")


@pytest.mark.parametrize(
    ("fault", "kind"),
    [("offline", OSError), (503, OSError), (200, OSError), ("another archive", UserError)],
)
def test_a_failure_says_what_to_do_and_leaves_nothing(release, fault, kind):
    release.publish(GAME, official=False)
    if fault == "offline":
        release.stop()
    elif isinstance(fault, int):
        release.server.RequestHandlerClass, release.server.status = Broken, fault
    with pytest.raises(kind) as error:
        make_env("alfworld")
    assert f"Download {release.url} and unpack it into {release.cache}" in str(error.value)
    assert ("SHA-256" in str(error.value)) == (kind is UserError)
    assert list(release.cache.iterdir()) == []
