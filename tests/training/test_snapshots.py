import contextlib
import signal
import subprocess
import sys
from pathlib import Path

import chex
import jax
import pytest

from comap_jax.errors import Stopped, UserError
from comap_jax.schema import FitConfig
from comap_jax.training import stopping
from comap_jax.training.mesh import make_mesh
from comap_jax.training.snapshots import PhaseCheckpointer
from comap_jax.training.trainer import Trainer
from tests import tiny
from tests.training.test_trainer import CONFIG, FROZEN, STUDENT, TEACHER, WORLD_MODEL, episodes

PHASE = FitConfig(epochs=1, batch_size=2, learning_rate=0.01)
MODEL = tiny.MODEL.clone(lora_dropout=0.2)


def fit(folder, after=None, then=None, shape=(2, 1, 1), interval=1e9, phase=PHASE, model=MODEL):
    """Four updates. `then` is called after the one whose number is `after`."""
    trainer, rows = Trainer(model, FROZEN, make_mesh(jax.devices()[:2], shape), CONFIG), []

    def report(row):
        rows.append(row)
        if row["step"] == after:
            then()

    checkpointer, data = PhaseCheckpointer(folder, interval), episodes(WORLD_MODEL)
    with checkpointer.closing(), stopping.deferred():
        result = trainer.fit(
            STUDENT, data, WORLD_MODEL, phase, 0, report, TEACHER, 0.9, checkpointer
        )
    return jax.device_get(result), rows


def saved(folder):
    return [int(path.name) for path in folder.iterdir() if path.name.isdigit()]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("unbroken"))


def test_stacked_adapters_are_saved_layer_by_layer_and_learn_the_same(tmp_path):
    scanned = tiny.MODEL.clone(scan=True)
    with pytest.raises(Stopped):
        fit(tmp_path / "mixed", 2, lambda: signal.raise_signal(signal.SIGTERM), model=scanned)
    mixed, _ = fit(tmp_path / "mixed", model=tiny.MODEL)
    with pytest.raises(Stopped):
        fit(tmp_path / "back", 2, lambda: signal.raise_signal(signal.SIGTERM), model=tiny.MODEL)
    chex.assert_trees_all_close(fit(tmp_path / "back", model=scanned)[0], mixed, atol=2e-4)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_the_phase_goes_on_exactly(unbroken, tmp_path, number):
    with pytest.raises(Stopped) as stop:
        fit(tmp_path, 2, lambda: signal.raise_signal(number))
    assert (stop.value.signal, saved(tmp_path)) == (number, [2])
    for _ in range(2):  # The second time it is already finished.
        weights, rows = fit(tmp_path)
        chex.assert_trees_all_equal(weights, unbroken[0])
        assert (rows, saved(tmp_path)) == (unbroken[1], [4])


@pytest.mark.pod
def test_a_phase_goes_on_from_a_timed_snapshot_on_another_mesh(unbroken, tmp_path):
    with pytest.raises(ZeroDivisionError):
        fit(tmp_path, 3, lambda: 1 / 0, interval=0)
    assert saved(tmp_path) == [2]
    weights, _ = fit(tmp_path, shape=(1, 2, 1))
    chex.assert_trees_all_close(weights, unbroken[0], atol=1e-4)


@pytest.mark.slow
def test_a_failed_save_names_its_cause_and_leaves_the_last_snapshot(unbroken, tmp_path):
    with contextlib.suppress(Stopped):
        fit(tmp_path, 1, lambda: signal.raise_signal(signal.SIGTERM))
    # Orbax's writes outlive a failed save by a moment, so that process ends, as a run's does.
    script = """if True:
        import pathlib, resource, sys, pytest
        from tests.training.test_snapshots import fit
        folder = pathlib.Path(sys.argv[1])
        with pytest.raises(OSError, match=r"(?s)Cannot save the checkpoint.*too large"):
            fit(folder, 2, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (900, 900)))
    """
    command, root = [sys.executable, "-c", script, tmp_path], Path(__file__).parents[2]
    child = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=300)
    assert child.returncode == 0, child.stderr
    assert saved(tmp_path) == [1]
    chex.assert_trees_all_equal(fit(tmp_path)[0], unbroken[0])


def test_weights_that_are_not_finite_are_never_saved(tmp_path):
    phase = FitConfig(epochs=1, batch_size=2, learning_rate=1e39)
    with pytest.raises(UserError, match="diverged"):
        fit(tmp_path, interval=0, phase=phase)
    assert saved(tmp_path) == [0]
