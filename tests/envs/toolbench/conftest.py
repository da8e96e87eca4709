import pytest

from comap_jax.envs import make_env
from tests.envs.toolbench.folders import save_queries
from tests.servers import record_pauses


@pytest.fixture(autouse=True)
def private(monkeypatch, tmp_path):
    """No test reads the user's keys, or writes to the user's cache."""
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "user" / name)
    for name in "OPENAI_API_KEY", "TOOLBENCH_KEY":
        monkeypatch.delenv(name, raising=False)
    record_pauses(monkeypatch)
    # Stand-ins speak plain HTTP, and loading certificates would be most of a test's time.
    monkeypatch.setattr("ssl.SSLContext.load_verify_locations", lambda *_, **__: None)


@pytest.fixture(scope="session")
def stb(shared_data):
    return shared_data / "stabletoolbench"


@pytest.fixture(scope="session")
def real(stb):
    return make_env("toolbench", data_dir=stb, scheme="upstream")


@pytest.fixture
def data(tmp_path):
    """A data folder with one test query."""
    save_queries(tmp_path / "data")
    return tmp_path / "data"


@pytest.fixture
def toolbench(data):
    """Opens environments on `data`, and closes them afterwards."""
    opened, usual = [], {"data_dir": data, "retries": 0, "scheme": "upstream"}

    def make(**options):
        opened.append(make_env("toolbench", **usual | options))
        return opened[-1]

    yield make
    for env in opened:
        env.close()
