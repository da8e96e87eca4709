import json

import pytest

from comap_jax.data.episodes import Episode, Step, read_episodes
from comap_jax.errors import UserError

EPISODE = Episode(
    "t/1", True, 1.0, "Café\u2028room", (Step("look", "Dust.", p=0.25, revised=False),)
)
VERSION_1 = (
    '{"format_version": 1, "task_id": "t/1", "success": true, "reward": 1.0, '
    '"initial_observation": "Café\u2028room", '
    '"steps": [{"action": "look", "observation": "Dust.", "p": 0.25, "revised": false}]}'
)


def test_the_stored_form_is_version_1():
    assert EPISODE.to_json() == json.loads(VERSION_1)


@pytest.mark.parametrize("form", ["{0}\n{0}\n", "\ufeff{0}\r\n\r\n{0}", "\n {0} \n{0}\n\n"])
def test_files_as_people_save_them_read_the_same(tmp_path, form):
    (path := tmp_path / "e.jsonl").write_bytes(form.format(VERSION_1).encode())
    assert read_episodes(path) == [EPISODE, EPISODE]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (VERSION_1[:-9], "JSONDecodeError"),
        (VERSION_1.replace('version": 1', 'version": 2'), "format version 2"),
        (VERSION_1.replace('"action"', '"acton"'), "acton"),
        (VERSION_1.replace('"revised": false', '"randon": true'), "`randon`, and no `random`"),
        (VERSION_1.replace('"Dust."', "3"), "must be text"),
        (VERSION_1.replace('"revised": false', '"random": "false"'), "true or false"),
        (VERSION_1.replace('"t/1"', '["x"]'), "`task_id` must be"),
        (VERSION_1.replace("true", '"maybe"'), "`success` must be"),
        (VERSION_1.replace("1.0", "NaN"), "`reward` must be"),
        (VERSION_1.replace("1.0", "[1]"), "`reward` must be"),
        ("[]", "TypeError"),
    ],
)
def test_a_bad_record_is_named_by_its_line(tmp_path, line, cause):
    (path := tmp_path / "e.jsonl").write_text(f"{VERSION_1}\n{line}\n", encoding="utf-8")
    with pytest.raises(UserError, match=f"line 2.*{cause}"):
        read_episodes(path)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (("t/1", 1, 1), ("t/1", True, 1.0)),
        ((210, True, 1.0), ("210", True, 1.0)),
        ((210.0, "false", "0.5"), ("210", False, 0.5)),
        ((None, None, None), ("", False, 0.0)),
    ],
)
def test_other_spellings_are_normalised_and_keep_their_fingerprint(written, read):
    keys = "task_id", "success", "reward"
    record = EPISODE.to_json()
    episode = Episode.from_json(record | dict(zip(keys, written, strict=True)))
    assert episode.to_json() == record | dict(zip(keys, read, strict=True))
    assert repr(episode) == repr(Episode(*written, EPISODE.initial_observation, EPISODE.steps))
