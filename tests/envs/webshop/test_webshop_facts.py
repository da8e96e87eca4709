"""The facts of the pages that WebShop's own code wrote, and of the shop's true state."""

import random
import re

import pytest

from comap_jax.envs import make_env
from comap_jax.envs.facts import normalised
from comap_jax.envs.webshop import facts
from tests.envs.webshop.shops import golden


@pytest.mark.parametrize("brief", [False, True])
def test_recorded_pages_give_the_same_facts_raw_and_condensed(webshop_data, brief):
    env = make_env("webshop", data_dir=webshop_data, brief=brief)
    for episode in golden(webshop_data, "episodes"):
        assert not env.facts(episode["steps"][0]["observation"])
        for step in episode["steps"]:
            page, found = step["observation"], env.facts(step["observation"])
            assert found == env.facts(env.condense(page)), page
            if "(Total results" in page:
                links = step["available_actions"]["clickables"]
                asins = set(links) - {"back to search", "next >", "< prev"}
                assert {f for f in found if f.endswith(" listed")} == {f"{a} listed" for a in asins}


def test_a_page_that_is_cut_off_misreads_at_most_its_last_field(env, webshop_data):
    rng = random.Random(0)
    for episode in golden(webshop_data, "episodes"):
        for step in episode["steps"]:
            page, whole = step["observation"], env.facts(step["observation"])
            for form in page, env.condense(page):
                cut = form[: rng.randint(0, len(form))]
                halves_a_range = bool(re.search(r"\$[\d.]+ to? ?\$?$", cut))  # A price and a title.
                assert len(env.facts(cut) - whole) <= 1 + halves_a_range
            fields = page.split(" [SEP] ")
            assert env.facts(" [SEP] ".join(fields[: rng.randint(0, len(fields))])) <= whole


def test_facts_are_those_of_the_visit(env):
    rng, purchases = random.Random(0), 0
    for task in env.tasks("tuning")[:40]:
        game, done = env.start(task), False
        while not done:
            before = game.observation
            action = rng.choice([game.expert_action(), rng.choice(game.admissible_actions())])
            done = game.step(action).done
            visit, found = game._visit, env.facts(game.observation)
            echoed = env.facts(env.echo(before, action))
            if visit.row is not None:
                product = env.catalogue.product(visit.row)
            if done:
                bought = f"bought {product.asin.lower()}"
                parts = ";".join(visit.options.values()).split(";")
                assert found == {bought} | {f"{bought} with {normalised(p)}" for p in parts if p}
                purchases += bool(visit.options)
            elif visit.row is not None and not visit.details:
                plain = [value for value in product.groups if re.fullmatch(r"[\w -]+", value)]
                assert found >= {f"product has {normalised(value)}" for value in plain}
            elif visit.row is None and visit.query is not None:
                titles = [env.catalogue.product(row).title for row in visit.listed]
                assert len(found) == 1 + 2 * len(titles) + sum(map(bool, titles))
                assert f"page {visit.page}" in found
                assert "(Total results" not in before or echoed == {f"page {visit.page}"}
    assert purchases > 10


def test_a_price_and_an_option_are_bound_to_their_product():
    page = "Page 1 (Total results: 50)\nb000000001 $5.0 A mug\nb000000002 $7.0 A pen"
    swapped = "page 1\nB000000002 $5.0 pen\nb000000001 $7.0 the mug"
    assert facts.facts(page) - facts.facts(swapped) == {
        "b000000001 costs $5.0",
        "b000000002 costs $7.0",
    }
    assert not facts.facts("Bought b000000001 red") & facts.facts("Bought b000000002 red")
    assert facts.facts("Options: red; blue") == facts.facts("Options: Blue; red")
