"""A stand-in for Cloud Storage on loopback: as much of its JSON API as gcsfs and Orbax use.

`stand_in()` points this process and its children at it, for good. From a shell:

    python -m tests.cloud_storage python -m comap_jax.main --config=smoke --workdir=gs://runs/a
"""

import functools
import http.server
import importlib
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
import urllib.parse
import uuid

import fsspec.config

BUCKET = "runs"
"""The one bucket. Requests to `forbidden` and `private` are refused with 403 and 401."""
_REFUSALS = {"forbidden": 403, "private": 401}
_ROUTE = re.compile(r"(?:/upload|/download)?/storage/v1/b/([^/]+)(/o)?(?:/(.*))?")


class CloudStorage(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.objects = {}  # name: (generation, contents)
        self.writes = []  # (name, time)
        self.strays = []  # Requests for anything else, such as a machine's metadata.
        self.refused = set()  # Names that cannot be written.
        self.lock = threading.RLock()
        self.no_credentials = tempfile.TemporaryDirectory()
        self._uploads, self._generations = {}, itertools.count(10**15)

    def new_folder(self):
        return f"gs://{BUCKET}/{uuid.uuid4().hex}/run é"

    def get(self, path):
        """Returns an object's contents, or None."""
        return self.objects.get(name_of(path), (0, None))[1]

    def put(self, path, data):
        """Writes as another machine would."""
        with self.lock:
            self._store(name_of(path), data, {})

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # A client may hang up, or be killed.
            super().handle_error(request, client_address)

    def answer(self, method, target, headers, body):
        """Returns a status, a body (bytes, or a dict for JSON) and headers."""
        url = urllib.parse.urlsplit(target)
        query = dict(urllib.parse.parse_qsl(url.query))
        if url.path == "/batch/storage/v1":
            return self._batch(body)
        if not (route := _ROUTE.fullmatch(url.path)):
            self.strays.append(target)
            return _error(404)
        bucket, of_objects, name = route.groups()
        if bucket != BUCKET:
            return _error(_REFUSALS.get(bucket, 404))
        if not of_objects:
            return 200, {"kind": "storage#bucket", "name": bucket}, {}
        if url.path.startswith("/upload"):
            return self._upload(query, headers, body)
        if not name:
            return self._list(query)
        return self._object(method, urllib.parse.unquote(name), query, headers)

    def _object(self, method, name, query, headers):
        generation, data = self.objects.get(name, (0, None))
        if data is None or int(query.get("generation", generation)) != generation:
            return _error(404)
        if int(query.get("ifGenerationMatch", generation)) != generation:
            return _error(412)
        if method == "DELETE":
            del self.objects[name]
            return 204, b"", {}
        if query.get("ifGenerationNotMatch") == str(generation):
            return 304, b"", {}
        if query.get("alt") != "media":
            return 200, self._describe(name), {}
        about = {"x-goog-generation": generation}
        if "Range" not in headers:
            return 200, data, about
        first, last = headers["Range"].removeprefix("bytes=").split("-")
        start = int(first) if first else max(len(data) - int(last), 0)
        if not (part := data[start : int(last) + 1 if first and last else None]):
            return _error(416)
        span = f"bytes {start}-{start + len(part) - 1}/{len(data)}"
        return 206, part, {**about, "Content-Range": span}

    def _list(self, query):
        prefix, items, folders = query.get("prefix", ""), [], {}
        for name in sorted(name for name in self.objects if name.startswith(prefix)):
            head, slash, _ = name.removeprefix(prefix).partition("/")
            if slash and query.get("delimiter"):
                folders[f"{prefix}{head}/"] = None
            else:
                items.append(self._describe(name))
        return 200, {"kind": "storage#objects", "items": items, "prefixes": list(folders)}, {}

    def _upload(self, query, headers, body):
        if "upload_id" in query:
            name, conditions, data = self._uploads[query["upload_id"]]
            data += body
            if not headers["Content-Range"].endswith(f"/{len(data)}"):
                return 308, b"", {"Range": f"bytes=0-{len(data) - 1}"}
            return self._store(name, bytes(data), conditions)
        if query["uploadType"] == "resumable":
            self._uploads[key := uuid.uuid4().hex] = json.loads(body)["name"], query, bytearray()
            url = f"http://{self.host}/upload/storage/v1/b/{BUCKET}/o?upload_id={key}"
            return 200, b"", {"Location": url}
        if query["uploadType"] == "media":
            return self._store(query["name"], body, query)
        parts = body.split(f"--{headers.get_boundary()}".encode())[1:3]
        about, data = (part.split(b"\n\n", 1)[1].removesuffix(b"\n") for part in parts)
        return self._store(json.loads(about)["name"], data, query)

    def _store(self, name, data, conditions):
        generation = self.objects.get(name, (0,))[0]
        if name in self.refused:
            return _error(403)
        if int(conditions.get("ifGenerationMatch", generation)) != generation:
            return _error(412)
        self.objects[name] = next(self._generations), data
        self.writes.append((name, time.monotonic()))
        return 200, self._describe(name), {}

    def _batch(self, body):
        targets = re.findall(r"^DELETE (\S+)", body.decode(), flags=re.MULTILINE)
        statuses = [self.answer("DELETE", target, {}, b"")[0] for target in targets]
        text = "".join(f"--next\n\nHTTP/1.1 {status}\n\n" for status in statuses) + "--next--"
        return 200, text.encode(), {"Content-Type": "multipart/mixed; boundary=next"}

    def _describe(self, name):
        generation, data = self.objects[name]
        return {
            "kind": "storage#object",
            "bucket": BUCKET,
            "name": name,
            "size": str(len(data)),
            "generation": str(generation),
            "updated": "2020-01-01T00:00:00.000Z",
        }


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        body = self.rfile.read(size := int(self.headers.get("Content-Length", 0)))
        if len(body) < size:
            return
        with self.server.lock:
            status, data, headers = self.server.answer(self.command, self.path, self.headers, body)
        data = json.dumps(data).encode() if isinstance(data, dict) else data
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(data)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_DELETE = respond

    def log_message(self, *_):
        pass


def _error(status):
    return status, {"error": {"code": status, "message": http.HTTPStatus(status).phrase}}, {}


def name_of(path):
    return os.fspath(path).removeprefix(f"gs://{BUCKET}/")


@functools.cache
def stand_in():
    """Starts the server, and switches off every way in which the libraries look for a cloud."""
    server = CloudStorage()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://{server.host}"
    os.environ.pop("GOOGLE_APPLICATION_CREDENTIALS", None)
    os.environ.update(
        # gcsfs. Over plain HTTP it does not ask for the bucket's layout by gRPC.
        STORAGE_EMULATOR_HOST=url,
        FSSPEC_GCS=json.dumps({"token": "anon", "endpoint_url": url}),
        GCSFS_NO_TELEMETRY="1",
        EPATH_USE_TF="0",
        # google-auth finds no credentials, so Orbax does not ask for the layout either.
        CLOUDSDK_CONFIG=server.no_credentials.name,
        NO_GCE_CHECK="true",
        GCE_METADATA_HOST=server.host,
        GCE_METADATA_ROOT=server.host,
        GCE_METADATA_IP=server.host,
        # TensorStore. Given any token, it looks for no credentials.
        TENSORSTORE_GCS_BACKEND="gcs",
        TENSORSTORE_GCS_HTTP_URL=url,
        GOOGLE_AUTH_TOKEN_FOR_TESTING="none",
        no_proxy="*",
    )
    # Both read their switches at import, and tensorboardX imports google-auth.
    fsspec.config.set_conf_env(fsspec.config.conf)
    metadata = importlib.reload(importlib.import_module("google.auth.compute_engine._metadata"))
    assert not metadata.is_on_gce(request=None)
    return server


if __name__ == "__main__":
    stand_in()
    sys.exit(subprocess.call(sys.argv[1:]))
