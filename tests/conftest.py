"""Settings and fixtures of the whole suite. Real data is found through $COMAP_TEST_DATA."""

import os
import tarfile
import tempfile
from pathlib import Path

import pytest

from comap_jax.main import main
from tests.runs import SMOKE

# Read when JAX is imported, here and in subprocesses. Runs train on a mesh of two devices, and
# share what they compile without touching the user's own cache. Workers inherit the folder, and
# with a limit on its size JAX locks it.
_COMPILED = tempfile.TemporaryDirectory()
_STATE = tempfile.TemporaryDirectory()  # What the tests consent to is not the user's consent.
os.environ.update(
    XDG_STATE_HOME=_STATE.name,
    JAX_NUM_CPU_DEVICES="2",
    JAX_COMPILATION_CACHE_DIR=os.environ.setdefault("COMAP_TEST_CACHE", _COMPILED.name),
    JAX_COMPILATION_CACHE_MAX_SIZE=str(2**32),
    JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.2",
)
# Most tests run their steps only a few times, so optimising them would cost more than it saves.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a run, or a file's compiled steps, go to the same worker."""
    for item in items:
        group = "smoke" if "smoke_run" in item.fixturenames else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="module")
def optimised():
    """Steps are compiled as they are for users."""
    import jax

    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real test data."""
    folder = os.environ.get("COMAP_TEST_DATA")
    if not folder:
        pytest.skip("needs real data: set COMAP_TEST_DATA")
    return Path(folder)


@pytest.fixture(scope="session")
def alfworld_data(shared_data, tmp_path_factory):
    """A data folder that holds all the real ALFWorld games."""
    folder = tmp_path_factory.mktemp("alfworld")
    with tarfile.open(shared_data / "alfworld" / "alfworld-games.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def smoke_run(tmp_path_factory):
    """The workdir of a finished run. Tests that change it work on a copy."""
    workdir = tmp_path_factory.mktemp("runs") / "smoke é"
    assert main([*SMOKE, f"--workdir={workdir}"]) == 0
    return workdir


@pytest.fixture(scope="session")
def smoke_export(smoke_run):
    """That run's export, with greedy sampling."""
    output = smoke_run.with_name("export é")
    flags = [f"--workdir={smoke_run}", f"--output={output}", "--config.eval.temperature=0"]
    assert main(["--mode=export", *flags]) == 0
    return output
