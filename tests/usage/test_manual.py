"""The manual is short and current, and points only at what exists."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from comap_jax import main, methods
from comap_jax.config import default_config, resolve
from comap_jax.configs import shipped, sweeps
from comap_jax.envs import ENVIRONMENTS
from comap_jax.types import flatten
from tools import key_tables

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
MANUAL = sorted(DOCS.rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]
MAX_WORDS = 25_000
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def read(page):
    return page.read_text("utf-8")


def anchors(page):
    titles = re.findall(r"^#+ (.+)", read(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """Yields the file and the anchor of each link that stays in the repository."""
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", read(page)):
        yield (page.parent / file).resolve() if file else page, anchor


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", read(page), re.DOTALL)


def test_the_manual_keeps_to_its_word_limit():
    assert sum(len(read(page).split()) for page in [ROOT / "README.md", *MANUAL]) < MAX_WORDS


def test_the_key_tables_are_current():
    page = read(key_tables.PAGE)
    assert page == key_tables.updated(page), "Run: python -m tools.key_tables"


def test_the_key_tables_hold_every_key():
    listed = set(re.findall(r"^\|`([\w.*]+)`", key_tables.tables(), re.MULTILINE))
    fitted = "epochs", "batch_size", "learning_rate"
    spelled_out = {name.replace("*", field) for name in listed for field in fitted}
    assert spelled_out == set(dict(flatten(default_config())))


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists() and (not anchor or anchor in anchors(target)), (target, anchor)


@pytest.mark.parametrize("page", [PAGES[0], *MANUAL], ids=lambda page: page.name)
def test_named_files_exist(page):
    folders = "benchmarks|colabs|comap_jax|configs|docs|examples|launch|tests|tools"
    files = re.findall(rf"(?<![\w/.])(?:{folders})/[\w/]+\.\w+", read(page))
    modules = re.findall(r"python -m ((?:benchmarks|tools)\.[\w.]*\w)", read(page))
    assert [file for file in files if not (ROOT / file).is_file()] == []
    for path in (ROOT / module.replace(".", "/") for module in modules):
        assert path.with_suffix(".py").is_file() or (path / "__main__.py").is_file(), path


@each_page
def test_commands_use_flags_keys_and_configs_that_exist(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for line in re.findall(r"python -m comap_jax\.main (-[^`\n]*)", read(page).replace("\\\n", "")):
        if "--help" in line:
            continue
        args, rest = main.parser().parse_known_args(shlex.split(line, comments=True))
        main._mode_flags(args)
        if args.mode == "sweep":
            assert args.config in sweeps.shipped() or args.config.endswith(".py"), line
        elif args.mode != "compare":
            assert args.config in (None, *shipped()) or args.config.endswith(".py"), line
            main._config(
                "check",
                args.config if args.config in shipped() else "smoke",
                main._overrides(rest),
                None,
            )


@pytest.mark.parametrize("name", ["tutorial.md", "adding_a_method.md"])
def test_config_files_resolve(name, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    files = [block for block in python_blocks(DOCS / name) if "def get_config" in block]
    assert files
    for text in files:
        (path := tmp_path / "config.py").write_text(text, "utf-8")
        assert resolve(runpy.run_path(str(path))["get_config"]()).values != resolve().values


def test_the_example_method_is_shown_as_it_ships():
    shown = python_blocks(DOCS / "adding_a_method.md")[0]
    assert read(ROOT / "examples/rejection_sampling.py").endswith(shown)


def test_the_index_leads_to_every_page():
    indexes = DOCS / "index.md", DOCS / "environments.md"
    listed = {target for page in indexes for target, _ in links(page)}
    assert set(MANUAL) - listed == {indexes[0]}
    assert indexes[0] in {target for target, _ in links(ROOT / "README.md")}


def test_every_method_and_environment_is_named():
    text = " ".join(map(read, MANUAL))
    assert [name for name in (*methods.names(), *ENVIRONMENTS) if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", sorted(DOCS.glob("baselines/*.md")), ids=lambda page: page.name)
def test_baselines_have_the_same_headings(page):
    sections = re.findall(r"^## `\w+`\n(.*?)(?=^## |\Z)", read(page), re.DOTALL | re.MULTILINE)
    headings = {tuple(re.findall(r"^\*\*(.+?)\.\*\*", text, re.MULTILINE)) for text in sections}
    assert headings == {("Paper", "Command", "Keys", "Differences from the paper")}


@pytest.mark.parametrize(
    "name", ["plancraft", "gym", "openenv", "intercode_sql", "tau_bench", "search_qa"]
)
def test_the_further_environments_have_the_same_headings(name):
    headings = re.findall(r"^## (.+)", read(DOCS / f"environments/{name}.md"), re.MULTILINE)
    differences = "Differences from the published protocol"
    assert headings == ["Setup", "Splits and options", differences, "Checks"]


def test_the_methods_page_names_real_functions():
    found = re.findall(r"\[`(?:\w+\.)?(\w+)`\]\(([\w./]+\.py)\)", read(DOCS / "method.md"))
    assert found
    for name, file in found:
        assert re.search(rf"(def|class) {name}\b", read(DOCS / file)), name
