"""The report's episode browser, in headless Chromium."""

import dataclasses
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from comap_jax.data.episodes import Episode, Step, read_episodes
from comap_jax.evaluation import browser
from comap_jax.evaluation.report import write_report
from tests.evaluation.test_imagined_tree import TREE
from tests.runs import results

MARKUP = '</script><img src=x onerror="document.title=1"><b>b</b> &amp; <!-- {{ 6 * 7 }}'
KEPT = Step("go to desk 1", "You see a mug 1.", draft="go to desk 1", imagined="You see a pen 1.")
KEPT = dataclasses.replace(KEPT, p=0.012, revised=False)
REVISED = Step("take mug 1", "You take it.", draft="take pen 1", imagined="You take the pen 1.")
REVISED = dataclasses.replace(
    REVISED, refined="take mug 1", p=0.93, q=0.81, revised=True, draft_outcome="Nothing happens."
)
NO_RESULTS = {"method": "comap", "env": "rooms", "seed": 0, "labels": None, "max_steps": 9}
NO_RESULTS |= {"stages": [], "costs": {}, "evaluations": [], "held_out": []}


def episode(task, won=True, kind="heat", *gains):
    steps = KEPT, *(dataclasses.replace(REVISED, gain=gain) for gain in gains)
    return Episode(task, won, float(won), "A study.", steps, task_type=kind)


@pytest.fixture(scope="module")
def chromium():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND"
        yield playwright.chromium.launch(executable_path=path, args=[offline])


@pytest.fixture
def page(chromium):
    """Whatever a test does, the page has no error and asks for nothing but itself."""
    page, errors, requests = chromium.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    page.close()
    assert not errors and len(requests) == 1


@pytest.fixture
def visit(page, tmp_path):
    def visit(**evaluations):
        packed = browser.Browser()
        for name, episodes in evaluations.items():
            packed.add(name, episodes)
        write_report(tmp_path / "report.html", NO_RESULTS, [], None, packed)
        page.goto((tmp_path / "report.html").as_uri())

    return visit


def listed(page):
    return page.eval_on_selector_all("#list button", "all => all.map(b => b.firstChild.data)")


def test_filters_combine(page, visit):
    last = [episode("a"), episode("b", False, "cool", -0.5), episode("c", True, "cool", 0.2, None)]
    visit(last=[*last, episode("d", False, "heat", 0.0)], first=[episode("e", False)])
    assert listed(page) == list("abcd")
    for name, label, tasks in [
        ("outcome", "failure", "bd"),
        ("evaluation", "all", "bde"),
        ("type", "heat", "de"),
        ("revision", "at least one", "d"),
        ("revision", "harmful", ""),
        ("type", "any", "b"),
        ("outcome", "any", "b"),
        ("revision", "helpful", "c"),
    ]:
        page.select_option(f"[name={name}]", label=label)
        assert listed(page) == list(tasks), (name, label)


def test_a_step_holds_the_imagined_state_against_the_drafts_own_outcome(page, visit):
    visit(last=[episode("a", True, "heat", -0.5)])
    kept, revised = (page.locator("#episode li").nth(i) for i in range(2))
    expect(kept.locator(".imagined del")).to_have_text(["pen"])
    expect(kept.locator(".real ins")).to_have_text(["mug"])
    expect(kept.locator(".gate")).to_have_text("p = 0.01: keeps the draft")
    expect(revised.locator("dd")).to_have_text(
        [
            *("take pen 1", "You take the pen 1.", "Nothing happens.", "take mug 1"),
            *("p = 0.93, q = 0.81: revises the draft (harmful)", "take mug 1", "You take it."),
        ]
    )


@pytest.mark.parametrize("gate", [{}, dict.fromkeys(("revised", "p", "q"))], ids=["comap", "itp"])
def test_an_unrecorded_outcome_is_not_replaced_by_another_actions(page, visit, gate):
    step = dataclasses.replace(REVISED, draft_outcome=None, **gate)
    visit(last=[Episode("a", True, 1.0, "A study.", (step,))])
    expect(page.locator("#episode .imagined")).to_have_text("You take the pen 1.")
    assert not page.locator("#episode .real, #episode del").count()


def test_markup_stays_text(page, visit):
    step = Step(MARKUP, MARKUP + "\x1b\u202e", MARKUP, draft=MARKUP, imagined=MARKUP, p=0.5)
    visit(**{MARKUP: [Episode(MARKUP, True, 1.0, MARKUP, (step,), task_type=MARKUP)]})
    expect(page.locator("#episode .real")).to_have_text(MARKUP + r"\x1b\u202e")
    for place in "h3", ".text", ".draft", ".imagined", ".thought", ".action":
        expect(page.locator(f"#episode {place}")).to_contain_text(MARKUP)
    assert listed(page) == [MARKUP]
    assert page.locator("option", has_text=MARKUP).count() == 2
    assert not page.locator("img, b").count() and page.title() == "comap on rooms"


def test_ten_thousand_episodes_are_drawn_only_as_they_are_asked_for(page, visit):
    visit(last=[episode(f"task/{i}", i % 2 == 0) for i in range(10_000)])
    expect(page.locator("#count")).to_have_text("10,000 episodes")
    assert len(listed(page)) == 200
    page.click("#more")
    assert len(listed(page)) == 400
    page.fill("[name=task]", " TASK/9999")
    expect(page.locator("#episode h3")).to_have_text("task/9999: lost")


def test_the_limits_of_size_are_stated_on_the_page(page, visit, monkeypatch):
    monkeypatch.setattr(browser, "MAX_EPISODES", 2)
    long = Step("look", "a " * 500_000, imagined="b " * 500_000, p=0.1)
    visit(last=[Episode("a", True, 1.0, "A study.", (long,))] * 3)
    expect(page.locator(".note")).to_have_text("1 episodes of last are left out: a page holds 2.")
    expect(page.locator("#episode .real")).to_contain_text("(996,000 more characters)")


def test_a_real_run_has_all_its_episodes_with_their_types_and_outcomes(page, smoke_run):
    page.goto((smoke_run / "report.html").as_uri())
    stored = read_episodes(smoke_run / "episodes/round_2/tuning.jsonl")
    assert listed(page) == [e.task_id for e in stored]
    assert page.locator("[name=type] option").count() > 2
    expect(page.locator("#episode .real")).to_have_count(len(stored[0].steps))
    page.select_option("[name=evaluation]", label="all")
    sampled = sum(len(read_episodes(path)) for path in smoke_run.glob("samples/*"))
    evaluated = sum(r["episodes"] for r in results(smoke_run)["evaluations"])
    assert len(listed(page)) == evaluated + sampled


def test_a_search_shows_its_tree_and_what_it_expected(page, visit):
    info = {"tree": TREE, "expected": "a door"}
    step = Step("Right", "a wall", draft="Up", revised=True, info=info)
    visit(last=[Episode("a", True, 1.0, "A room.", (step,))])
    expect(page.locator(".tree")).to_contain_text("* Down (wins)")
    expect(page.locator(".expected del")).to_have_text(["door"])
    expect(page.locator(".observed ins")).to_have_text(["wall"])
