"""One process at a time has a workdir, on a disk and in a bucket."""

import contextlib
import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from comap_jax import storage
from comap_jax.errors import UserError
from comap_jax.storage import gcs, lock
from comap_jax.workdir import Workdir
from tests.cloud_storage import name_of, stand_in


@pytest.fixture(params=["disk", "bucket"])
def anywhere(request, tmp_path):
    return tmp_path / "run" if request.param == "disk" else stand_in().new_folder()


@pytest.fixture
def workdir():
    return Workdir(stand_in().new_folder())


def lease(holder, seconds=0.2, version=1):
    return json.dumps({"format_version": version, "holder": holder, "seconds": seconds}).encode()


def test_a_live_run_keeps_others_out_and_a_killed_one_does_not(anywhere):
    script = f"""if True:
        import sys
        from comap_jax import workdir
        from comap_jax.storage import lock
        lock.LEASE_SECONDS = 2
        with workdir.Workdir({str(anywhere)!r}).lock():
            print("locked", flush=True)
            sys.stdin.read()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as first:
        assert first.stdout.readline() == b"locked\n"
        with pytest.raises(UserError, match="Another process is using"), Workdir(anywhere).lock():
            pass
        first.kill()
    with (second := Workdir(anywhere)).lock():
        second.write_results({"stages": ["a"]})
    assert second.finished_stages() == ["a"]


def test_a_run_that_ends_with_an_error_frees_the_workdir_at_once(anywhere):
    with pytest.raises(OSError, match="the run's own"), Workdir(anywhere).lock():
        raise OSError("the run's own")
    start = time.monotonic()
    with Workdir(anywhere).lock():
        assert time.monotonic() - start < lock.LEASE_SECONDS / 2


@pytest.mark.parametrize("left", [None, b"", lease(None), lease("killed")])
def test_of_starters_that_all_find_it_free_one_wins(workdir, monkeypatch, left):
    if left is not None:
        stand_in().put(workdir.path / ".lock", left)
    looked, tried, write = threading.Barrier(4), threading.Barrier(4), gcs.write_if_unchanged

    def write_together(path, data, seen):
        if json.loads(data)["holder"]:
            looked.wait(10)
        return write(path, data, seen)

    def start(_):
        with contextlib.suppress(UserError), Workdir(workdir.path).lock():
            tried.wait(10)
            return "won"
        tried.wait(10)
        return "refused"

    monkeypatch.setattr(gcs, "write_if_unchanged", write_together)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(start, range(4))) == ["refused"] * 3 + ["won"]


def test_a_write_that_is_sent_twice_does_not_cost_the_lease(workdir, monkeypatch):
    write = gcs.write_if_unchanged
    monkeypatch.setattr(gcs, "write_if_unchanged", lambda *a: write(*a) and write(*a))
    with workdir.lock():
        workdir.write_results({"stages": ["a"]})
    assert workdir.finished_stages() == ["a"]


@pytest.mark.parametrize("renewing", [True, False], ids=["noticed", "frozen"])
def test_a_run_that_lost_its_lease_writes_nothing(workdir, monkeypatch, renewing):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.2)
    if not renewing:
        monkeypatch.setattr(lock, "every", lambda *_: contextlib.nullcontext())
    writers = [
        lambda: workdir.log({"stage": "a"}),
        lambda: workdir.write_results({}),
        lambda: workdir.write_manifest({}),
        lambda: storage.replace(workdir.progress / "0.gz", b""),
        lambda: storage.remove(workdir.progress),
        lambda: storage.check_writable(workdir.checkpoint("a")),
    ]
    with pytest.raises(UserError, match="took over"), workdir.lock():
        workdir.log({"stage": "not yet uploaded"})
        stand_in().put(workdir.path / ".lock", lease("other"))
        time.sleep(0.15)
        for write in writers:
            with pytest.raises(UserError, match="took over"):
                write()
    assert [path.name for path in workdir.path.iterdir()] == [".lock"]
    assert stand_in().get(workdir.path / ".lock") == lease("other")


def test_a_run_outlives_an_outage_but_writes_nothing_during_it(workdir, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.2)
    with workdir.lock():
        stand_in().refused.add(lease_file := name_of(workdir.path / ".lock"))
        time.sleep(0.25)
        with pytest.raises(OSError, match=r"\.lock"):
            workdir.write_results({"stages": ["a"]})
        assert workdir.read_results() is None
        stand_in().refused.remove(lease_file)
        workdir.write_results({"stages": ["b"]})
    assert workdir.finished_stages() == ["b"]


@pytest.mark.parametrize("found", [b"mine", lease("newer", version=2)])
def test_an_unknown_lease_is_left_alone(workdir, found):
    stand_in().put(workdir.path / ".lock", found)
    with pytest.raises(UserError, match="no lease that this release reads"), workdir.lock():
        pass
    assert stand_in().get(workdir.path / ".lock") == found
