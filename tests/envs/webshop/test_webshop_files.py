import codecs
import concurrent.futures
import gzip
import json
import random
import shutil
import sys
import types

import pytest

from comap_jax.config import resolve
from comap_jax.configs import webshop_cpu
from comap_jax.envs import make_env
from comap_jax.envs.webshop import cache, files
from comap_jax.errors import UserError
from comap_jax.runner import inputs
from tests.envs.webshop.shops import play, record, request, write_shop

ITEMS = "items_shuffle_1000.json"


@pytest.fixture
def indexes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda: sorted(p for p in tmp_path.glob("cache/comap_jax/webshop/*") if p.is_dir())


@pytest.fixture
def folder(tmp_path):
    return write_shop(tmp_path / "data é?#", [record(0, "Café Mug"), record(1, "Tall Mug")])


def results(folder, **settings):
    return (
        make_env("webshop", data_dir=folder, **settings).start("0").step("search[mug]").observation
    )


@pytest.mark.parametrize(
    ("suffix", "saved"),
    [
        (".gz", gzip.compress),
        (".gz", bytes),
        ("", gzip.compress),
        ("", lambda data: codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n")),
        ("", lambda data: json.dumps(json.loads(data), ensure_ascii=False).encode()),
    ],
)
def test_files_as_they_get_saved(folder, suffix, saved):
    expected = results(folder)
    for path in list(folder.iterdir()):
        data = path.read_bytes()
        path.unlink()
        path.with_name(path.name + suffix).write_bytes(saved(data))
    assert results(folder) == expected


def test_streaming_gives_what_json_gives(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_ENTRY", 128)
    rng, path = random.Random(0), tmp_path / "list.json"
    for size in range(60):
        entries = [{"a": "".join(rng.choices('],["é ', k=rng.randrange(12)))} for _ in range(size)]
        path.write_text(json.dumps(entries, indent=rng.choice([None, 0, 2])))
        assert list(files.stream(path)) == entries


def test_a_second_list_is_noticed_beyond_the_buffer(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_ENTRY", 8)
    (path := tmp_path / "list.json").write_text(f"[1]{' ' * 99}[2]")
    with pytest.raises(UserError, match="more follows the end"):
        list(files.stream(path))


def test_what_upstream_skips_or_tolerates(tmp_path):
    records = [
        record(0, "Mug \ud83d", average_rating=float("nan"), pricing="$1,200.50 - $1,300$9"),
        record(0, "Mug again"),
        record(1, asin="nan", category=None),
        record(2, asin="B00000000002"),
        record(3, pricing=None, small_description="one", customization_options={"Size": None}),
    ]
    catalogue = make_env("webshop", data_dir=write_shop(tmp_path, records)).catalogue
    assert catalogue.asins == ["B000000000", "B000000003"]
    first, last = map(catalogue.product, range(2))
    assert first.prices == [1200.5, 1300]
    assert (last.prices, last.bullets, last.options) == ([100], ["one"], {})


def test_human_goals_need_attributes_and_dear_ones_have_no_cap(tmp_path):
    human = {"B000000000": [request(attributes=[]), request("a gold mug.")]}
    write_shop(tmp_path, [record(0, pricing="$985")], human)
    goals = make_env("webshop", data_dir=tmp_path, goals="human").goals
    assert (len(goals), goals[0].instruction) == (1, "a gold mug")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[]", "holds no products"),
        (b"", "expected a JSON list"),
        (b"<html>Quota exceeded</html>", "expected a JSON list"),
        (json.dumps([record(0)]).encode() * 2, "more follows the end"),
        (b"[]\n" + json.dumps([record(0)]).encode(), "more follows the end"),
        (json.dumps([record(0)]).encode()[:-1], "before entry 2"),
        (json.dumps([record(0), record(1)]).encode()[:-9], "entry 2 is broken"),
        (gzip.compress(json.dumps([record(0)]).encode(), mtime=0)[:-20], "Cannot read"),
        ("[]".encode("utf-16"), "utf-8"),
        (json.dumps([record(0), {"asin": "B1"}]).encode(), "product 2 of .*`name`"),
        (json.dumps([record(0, pricing="5 EUR")]).encode(), "product 1 of .*not in dollars"),
        (json.dumps([record(9)]).encode(), "describes none of the products"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_catalogue_is_named_and_leaves_no_index(folder, indexes, content, message):
    (folder / ITEMS).write_bytes(content)
    with pytest.raises(UserError, match=message) as error:
        make_env("webshop", data_dir=folder)
    assert ITEMS in str(error.value) and not indexes()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data_dir": None}, "needs env.data_dir"),
        ({"data_dir": "nowhere"}, "does not exist"),
        ({"catalogue": "full"}, "holds no items_shuffle.json"),
        ({"catalogue": "big"}, "full, small"),
        ({"catalogue": ["small"]}, "full, small"),
        ({"tagger": 5}, "name of a spaCy model"),
        ({"goals": "humans"}, "Did you mean 'human'"),
        ({"scheme": "product"}, "Did you mean 'products'"),
        ({"brief": "false"}, "true or false"),
        ({"goals_per_product": 0}, "1 or more"),
    ],
)
def test_bad_settings(folder, settings, message):
    with pytest.raises(UserError, match=message):
        make_env("webshop", **{"data_dir": folder, **settings})


def test_too_many_goals_are_refused(tmp_path):
    options = {group: list(map(str, range(100))) for group in "abcd"}
    with pytest.raises(UserError, match="100,000,000 goals"):
        make_env("webshop", data_dir=write_shop(tmp_path, [record(0, options=options)]))


def test_the_full_catalogue_is_preferred(folder):
    (folder / "items_shuffle.json").write_text(json.dumps([record(0, "Full Mug")]))
    shutil.copy(folder / "items_ins_v2_1000.json", folder / "items_ins_v2.json")
    assert "Full Mug" in results(folder) and "Full Mug" not in results(folder, catalogue="small")
    env = inputs.open_env(resolve(webshop_cpu.get_config(), {"env.data_dir": str(folder)}), ())
    assert len(env.catalogue.asins) == 2


def test_the_fingerprint_follows_products_and_goals_but_not_how_they_are_saved(folder):
    def fingerprint(name=ITEMS, saved=bytes):
        (folder / name).write_bytes(saved((folder / name).read_bytes()))
        return make_env("webshop", data_dir=folder).fingerprint()

    found = [
        fingerprint(),
        fingerprint(ITEMS, lambda data: data.replace(b"Tall", b"Wide")),
        fingerprint("items_ins_v2_1000.json", lambda data: data.replace(b"Find me", b"Get me")),
    ]
    assert len(set(found)) == 3 and fingerprint(ITEMS, gzip.compress) == found[-1]


def test_the_index_is_built_once_outside_the_data_folder(folder, indexes, monkeypatch):
    before, builds, build = sorted(folder.iterdir()), [], cache._build
    monkeypatch.setattr(cache, "_build", lambda *paths: builds.append(build(*paths)))
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        pages = set(threads.map(results, [folder] * 3))
    assert pages == {results(folder.rename(folder.with_name("moved")))}
    assert len(builds) == len(indexes()) == 1
    assert sorted(folder.with_name("moved").rename(folder).iterdir()) == before


def test_a_changed_catalogue_or_format_gets_its_own_index(folder, indexes, monkeypatch):
    results(folder)
    (folder / ITEMS).write_text((folder / ITEMS).read_text().replace("Tall", "Wide"))
    assert "Wide Mug" in results(folder)
    monkeypatch.setattr(cache, "FORMAT_VERSION", cache.FORMAT_VERSION + 1)
    results(folder)
    assert len(indexes()) == 3


def test_what_a_killed_build_left_is_replaced(folder, indexes):
    expected, (index,) = results(folder), indexes()
    (index.rename(index.with_suffix(".partial")) / cache.WEIGHTS).unlink()
    assert results(folder) == expected and indexes() == [index]


@pytest.mark.parametrize("name", [cache.DATABASE, cache.WEIGHTS])
def test_a_damaged_index_is_refused(folder, indexes, name):
    results(folder)
    (indexes()[0] / name).write_bytes(b"")
    with pytest.raises(UserError, match=r"damaged.*Delete"):
        results(folder)


def test_an_index_of_other_products_is_refused(folder, indexes, tmp_path):
    results(folder)
    (own,) = indexes()
    results(write_shop(tmp_path / "other", [record(0)]))
    (other,) = set(indexes()) - {own}
    shutil.copy(other / cache.WEIGHTS, own)
    with pytest.raises(UserError, match="other products"):
        results(folder)


def test_a_cache_folder_that_cannot_be_written(folder, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / ITEMS))
    with pytest.raises(UserError, match="XDG_CACHE_HOME"):
        results(folder)


def test_without_nouns_or_spacy_it_fails_at_the_start(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "spacy", None)
    assert "Tall Mug" in results(folder)
    (folder / "title_nouns.json").write_text('{"B000000000": ["mug"]}')
    with pytest.raises(UserError, match=r"title_nouns.*webshop-tagger"):
        make_env("webshop", data_dir=folder)


@pytest.mark.parametrize(("part", "reward"), [("NOUN", 1), ("PROPN", 1), ("VERB", 0)])
def test_a_stand_in_tagger_decides_the_type_of_product(folder, monkeypatch, part, reward):
    def tag(title):
        words = title.split()
        return [types.SimpleNamespace(text=w, pos_=part if w == "Mug" else "NOUN") for w in words]

    monkeypatch.setitem(sys.modules, "spacy", types.SimpleNamespace(load=lambda *_, **__: tag))
    (folder / "title_nouns.json").unlink()
    game = make_env("webshop", data_dir=folder).start("0")
    other = f"click[b00000000{1 - game.goal.row}]"
    assert play(game, "search[mug]", other, "click[buy now]").reward == reward
