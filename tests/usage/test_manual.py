"""The manual points only at what exists."""

import re
import shlex
from pathlib import Path

import pytest

from comap_jax import main
from comap_jax.configs import shipped, sweeps

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    titles = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)


@each_page
def test_commands_use_flags_keys_and_configs_that_exist(page):
    text = page.read_text("utf-8").replace("\\\n", " ")
    for line in re.findall(r"python -m comap_jax\.main (-[^`\n]*)", text):
        if "--help" not in line:
            args, rest = main._parser().parse_known_args(shlex.split(line, comments=True))
            main._mode_flags(args)
            if args.mode != "compare" and page.stem != "adding_a_method":  # It adds its own keys.
                main._overrides(rest, scoped=args.mode == "sweep")
            names = sweeps.shipped() if args.mode == "sweep" else shipped()
            assert not args.config or args.config.endswith(".py") or args.config in names, line


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_the_methods_page_names_real_functions():
    text = (ROOT / "docs/method.md").read_text("utf-8")
    links = re.findall(r"\[`(?:\w+\.)?(\w+)`\]\(([\w./]+\.py)\)", text)
    assert len(links) >= 15
    for name, file in links:
        assert re.search(rf"(def|class) {name}\b", (ROOT / "docs" / file).read_text()), name
