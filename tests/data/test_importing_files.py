"""Every container gives the same records, or says why it cannot."""

import bz2
import codecs
import gzip
import io
import json
import lzma

import pyarrow as pa
import pytest
from pyarrow import parquet

from comap_jax import storage
from comap_jax.data.episodes import read_episodes
from comap_jax.data.importing.files import read_entries
from comap_jax.errors import UserError

RECORDS = [
    {"task_id": f"train/{n}", "messages": [{"role": "user", "content": "é\u2028{\n}"}]}
    for n in range(3)
]


def as_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def as_parquet(records):
    parquet.write_table(pa.Table.from_pylist(records), file := io.BytesIO(), row_group_size=2)
    return file.getvalue()


@pytest.mark.parametrize(
    "save",
    [
        lambda r: as_lines(r).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda r: b"\n  \n" + as_lines(r).rstrip().encode(),
        lambda r: b"".join(as_lines([one]).encode("utf-8-sig") for one in r),
        lambda r: as_lines(r).encode("utf-16"),
        lambda r: json.dumps(r).encode(),
        lambda r: codecs.BOM_UTF8 + json.dumps(r, indent=2).replace("\n", "\r\n").encode(),
        lambda r: "".join(json.dumps(one, indent=2) for one in r).encode(),
        lambda r: (json.dumps(r[:1]) + "\n" + json.dumps(r[1:], indent=1)).encode(),
        lambda r: b"".join(gzip.compress(as_lines([one]).encode()) for one in r),
        lambda r: bz2.compress(json.dumps(r).encode()),
        lambda r: lzma.compress(as_lines(r).encode()),
        lambda r: pa.compress(as_lines(r).encode(), "zstd", asbytes=True),
        as_parquet,
        lambda r: gzip.compress(as_parquet(r)),
    ],
)
def test_files_as_people_save_them_hold_the_same_records(tmp_path, save):
    (path := tmp_path / "f").write_bytes(save(RECORDS))
    assert [entry.value for entry in read_entries(path)] == RECORDS


@pytest.mark.parametrize("indent", [None, 2])
def test_a_file_may_be_one_record(tmp_path, indent):
    for value in RECORDS[0], RECORDS[0]["messages"]:
        (path := tmp_path / "f").write_text(json.dumps(value, indent=indent))
        assert [entry.value for entry in read_entries(path)] == [value]


def test_a_record_of_a_stream_is_named_by_its_first_line(tmp_path):
    (path := tmp_path / "f").write_text('\n{\n"a": 1\n}\n\n{"b": 2}\n{\n}')
    assert [entry.number for entry in read_entries(path)] == [2, 6, 7]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\r\n", "holds no records"),
        (b"[]", "holds no records"),
        (b'[\n{"id": 1},\n{"id": ', "not valid JSON.*line 3"),
        (b'{\n"id": 1\n}\n{\n"id"', "not valid JSON.*line 5"),
        (b"[" * 9999, "not valid JSON"),
        (b'{}\n{"id": "\xe9"}', "line 2, is not UTF-8"),
        (gzip.compress(b"{}\n" * 99)[:-9], "cannot be decompressed"),
        (as_parquet(RECORDS)[:-9], "not valid Parquet"),
        (gzip.compress(b" " * 2**20 + b"{}"), "expands to more than the limit"),
        (as_parquet([{"a": ["x" * 2**14] * 99}]), "expands to more than the limit"),
        (as_parquet([{"a": [None] * 2**18}]), "expands to more than the limit"),
    ],
    ids=range(11),
)
def test_a_file_that_cannot_be_read(tmp_path, monkeypatch, data, cause):
    monkeypatch.setattr("comap_jax.data.episodes.MAX_BYTES", 2**20)
    (path := tmp_path / "f").write_bytes(data)
    with pytest.raises(UserError, match=f"{path}.*{cause}"):
        read_entries(path)


@pytest.mark.parametrize("read", [read_entries, read_episodes])
def test_an_outage_is_not_the_users_mistake(tmp_path, monkeypatch, read):
    def fail(*_):
        raise ConnectionError("The bucket does not answer.")

    with pytest.raises(UserError, match="Cannot read episodes"):
        read(tmp_path / "none")
    monkeypatch.setattr(storage, "read_at_most", fail)
    with pytest.raises(OSError, match="does not answer"):
        read(tmp_path / "none")
