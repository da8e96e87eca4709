"""Files behave alike on a disk and in a bucket."""

import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from comap_jax import storage
from comap_jax.errors import UserError
from tests.cloud_storage import name_of, stand_in


@pytest.fixture(params=["disk", "bucket"])
def folder(request, tmp_path):
    return storage.locate(tmp_path / "run" if request.param == "disk" else stand_in().new_folder())


def test_replace_makes_parents_and_overwrites(folder):
    path = folder / "a" / "b é.gz"
    for data in b"first", b"", bytes(range(256)) + b"\r\n\n":
        storage.replace(path, data)
        assert path.read_bytes() == storage.read(path) == data
    assert list((folder / "a").glob("*")) == [path]


def test_writers_share_a_folder(folder):
    files = {folder / f"{number}.gz": bytes([number]) * 1000 for number in range(16)}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(storage.replace, files, files.values()))
    assert {path: path.read_bytes() for path in folder.glob("*.gz")} == files


def test_remove_takes_the_folder_and_not_its_neighbours(folder):
    for name in "round_1/a", "round_1/deep/b", "round_10/a":
        storage.replace(folder / name, b"x")
    for _ in range(2):
        storage.remove(folder / "round_1")
    assert [path.name for path in folder.glob("*")] == ["round_10"]


def test_what_another_host_writes_is_seen_at_once():
    folder = storage.locate(stand_in().new_folder())
    storage.replace(folder / "0.gz", b"mine")
    assert len(list(folder.iterdir())) == len(list(folder.glob("*.gz"))) == 1
    stand_in().put(folder / "1.gz", b"theirs")
    stand_in().put(folder / "0.gz", b"longer than before")
    assert (folder / "1.gz").exists()
    assert [p.read_bytes() for p in sorted(folder.glob("*.gz"))] == [
        b"longer than before",
        b"theirs",
    ]


def test_a_refused_upload_names_the_object():
    path = storage.locate(stand_in().new_folder()) / "a"
    storage.replace(path, b"old")
    stand_in().refused.add(name_of(path))
    with pytest.raises(OSError, match=f"{path}.*Forbidden"):
        storage.replace(path, b"new")
    assert path.read_bytes() == b"old"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_leaves_the_old_file(tmp_path):
    storage.replace(path := tmp_path / "a.gz", b"old")
    (tmp_path / ".a.gz.partial").symlink_to("/dev/full")
    with pytest.raises(OSError) as raised:
        storage.replace(path, b"new")
    assert (raised.value.errno, raised.value.filename) == (errno.ENOSPC, str(path))
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


def test_death_in_the_middle_of_a_write_leaves_the_old_file(tmp_path):
    storage.replace(path := tmp_path / "a.gz", b"old")
    script = f"""if True:
        import resource, signal
        from comap_jax import storage
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # The system ends it after 1000 bytes.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        storage.replace(storage.locate({str(path)!r}), bytes(5000))
    """
    assert subprocess.call([sys.executable, "-c", script]) == -signal.SIGXFSZ
    assert list(tmp_path.glob("*.gz")) == [path] and path.read_bytes() == b"old"
    storage.replace(path, b"new")
    assert list(tmp_path.iterdir()) == [path]


def test_what_orbax_is_given():
    assert storage.absolute(storage.locate("run")) == Path.cwd() / "run"
    assert os.fspath(storage.absolute(storage.locate("gs://runs/a/"))) == "gs://runs/a"


@pytest.mark.parametrize(
    "text", ["gs://", "gs:///a", "gs:/runs/a", "gs://Runs/a", "gs://runs/a*", "s3://runs/a"]
)
def test_a_bad_path(text):
    with pytest.raises(UserError, match="gs://BUCKET/FOLDER"):
        storage.locate(text)


def test_a_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(UserError, match=r"pip install 'gcsfs>="):
        storage.locate("gs://runs/a")


def test_naming_a_bucket_imports_neither_gcsfs_nor_jax():
    script = """if True:
        import sys, comap_jax.main
        comap_jax.main.Workdir("gs://runs/a")
        sys.exit(" ".join({"gcsfs", "jax"} & sys.modules.keys()) or 0)
    """
    assert subprocess.call([sys.executable, "-c", script]) == 0
