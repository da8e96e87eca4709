"""A bucket or a disk that fails is an OSError, and only a wrong path is the user's mistake."""

import asyncio
import errno
import os
import types

import gcsfs.credentials
import gcsfs.retry
import google.auth.exceptions
import numpy as np
import pytest
import tensorstore

from comap_jax import storage
from comap_jax.errors import UserError, explained, is_bad_path
from comap_jax.storage import folders
from comap_jax.storage.lock import lock
from comap_jax.training import checkpoints
from tests.cloud_storage import BUCKET, stand_in

PARAMS = {"policy": {"w": np.arange(6.0, dtype=np.float32)}}
USES = {
    "exists": storage.exists,
    "read": storage.read,
    "replace": lambda path: storage.replace(path, b"x"),
    "remove": storage.remove,
    "fetch": lambda path: folders.fetched(path).__enter__(),
    "lock": lambda path: lock(path).__enter__(),
    "restore": lambda path: checkpoints.restore(path, PARAMS),
}


@pytest.fixture
def answer_with(monkeypatch):
    """Has the bucket answer requests that hold `part` with a status. gcsfs retries at once."""
    server, answer = stand_in(), stand_in().answer
    monkeypatch.setattr(
        gcsfs.retry, "asyncio", types.SimpleNamespace(sleep=lambda _: asyncio.sleep(0))
    )

    def fail(status, part=""):
        def failing(method, target, *rest):
            return (status, b"", {}) if part in target else answer(method, target, *rest)

        monkeypatch.setattr(server, "answer", failing)

    return fail


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    ("status", "kind"),
    [(503, OSError), (502, OSError), (429, OSError), (401, UserError), (403, UserError)],
)
def test_a_bucket_that_is_down_or_refuses(answer_with, use, status, kind):
    path = storage.locate(stand_in().new_folder())
    answer_with(status)
    with pytest.raises(kind, match=str(path)), explained("Failed"):
        USES[use](path)


@pytest.mark.parametrize("down", [True, False])
def test_a_token_that_cannot_be_renewed(monkeypatch, down):
    def refresh(_):
        cause = google.auth.exceptions.TransportError() if down else None
        raise google.auth.exceptions.RefreshError() from cause

    credentials = gcsfs.credentials.GoogleCredentials("project", "read_only", "anon")
    credentials.credentials = types.SimpleNamespace(valid=False, expiry=None, refresh=refresh)
    path = storage.locate(stand_in().new_folder())
    monkeypatch.setattr("fsspec.filesystem", lambda *_, **__: credentials.maybe_refresh())
    with pytest.raises(OSError, match="Invalid Credentials") as raised:
        storage.read(path)
    assert is_bad_path(raised.value) != down


def test_an_outage_in_the_middle_of_a_checkpoint_is_no_damage(answer_with):
    checkpoints.save(folder := storage.locate(stand_in().new_folder()), PARAMS)
    answer_with(503, "METADATA")
    with pytest.raises(OSError, match="Cannot read the checkpoint"):
        checkpoints.restore(folder, PARAMS)

    # Orbax has TensorStore retry for minutes.
    context = {"gcs_request_retries": {"max_retries": 1, "initial_delay": "1ms"}}
    store = tensorstore.KvStore.open({"driver": "gcs", "bucket": BUCKET, "context": context})
    with pytest.raises(OSError, match="Cannot read the checkpoint"), checkpoints.reading(folder):
        store.result().read("METADATA").result()


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        (errno.ENOSPC, OSError),
        (errno.EDQUOT, OSError),
        (errno.EIO, OSError),
        (errno.EACCES, UserError),
        (errno.EROFS, UserError),
    ],
)
def test_a_disk_on_which_no_workdir_can_be_made(tmp_path, monkeypatch, code, kind):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "mkdir", fail)
    with pytest.raises(kind, match=os.strerror(code)), lock(tmp_path / "run"):
        pass
