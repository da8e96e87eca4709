"""The report page and the terminal summary, on a made-up run."""

import html
import math
import re

import pytest

from comap_jax import migrations
from comap_jax.evaluation.report import write_report
from comap_jax.evaluation.summary import NO_EXAMPLE, print_summary, tables, turns

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

STAGES = ["warm_start", "reflection_init", "round_1", "round_2"]
SPLITS = ["valid_seen", "valid_unseen"]
AWKWARD = "<script>x</script> [bold]b[/bold] [/no] :smile: \x1b[2J\r\x9b\u202e\ud800 {{ 6 * 7 }}"
SPELLED = r"<script>x</script> [bold]b[/bold] [/no] :smile: \x1b[2J\r\x9b\u202e\ud800 {{ 6 * 7 }}"


def evaluation(i, split):
    success = 0.4 + 0.15 * i - 0.05 * SPLITS.index(split)
    record = {
        "stage": STAGES[i],
        "split": split,
        "episodes": 134,
        "success_rate": success,
        "success_ci95": [success - 0.08, success + 0.07],
        "mean_reward": success,
        "mean_steps": 30 - 4 * i,
        "invalid_action_rate": 0.02,
        "delta_f1": 0.3 + 0.7 * success,
        "change_nll": 0.5 / (i + 1),
        "urr": None,
    }
    reflecting = {"draft_only_success_rate": success - 0.1, "urr": 0.2, "hrr": 0.1, "brp": 0.7}
    return record | (reflecting if i else {}) | ({"adoption_ratio": 0.6} if i > 1 else {})


def make_results():
    counts = {"prompt_tokens": 1_234_567, "generated_tokens": 8900, "trained_tokens": 5}
    counts |= {"env_steps": 40, "expert_queries": 0}
    return {
        "format_version": 1,
        "method": "comap",
        "env": "household",
        "seed": 3,
        "labels": "hindsight",
        "max_steps": 40,
        "stages": STAGES,
        "costs": {"training": counts, "evaluation": dict.fromkeys(counts, 7)},
        "evaluations": [evaluation(i, split) for i in range(len(STAGES)) for split in SPLITS],
        "held_out": [
            {"stage": stage, "policy_nll": 6 / 3**i, "world_model_nll": 5 / 2**i}
            | {"teacher_nll": 1 / 2**i if i > 2 else None}
            for i, stage in enumerate(["start", *STAGES])
        ],
    }


def make_metrics(updates=50):
    rows = []
    for i, stage in enumerate(STAGES):
        rows.append({"stage": stage, "phase": "rollouts", "seconds": 10.0 * (i + 1)})
        for phase, terms in (
            ("policy", ["imitation", "reflection", "refinement"]),
            ("world_model", ["state", "hint", "distillation"]),
        ):
            for step in range(1, updates + 1):
                decay = math.exp(-i - step / updates)
                losses = {term: decay / n for n, term in enumerate(terms[: i + 1], start=1)}
                rows.append(
                    {"stage": stage, "phase": phase, "step": step, "loss": sum(losses.values())}
                    | losses
                    | {"learning_rate": 1e-3, "gradient_norm": 2.0}
                )
            rows.append({"stage": stage, "phase": phase, "seconds": 45.0, "trained_tokens": 9})
    return rows


def make_example(imagined="Nothing happens."):
    kept = {"action": "go to desk 1", "observation": "You see a mug 1.", "draft": "go to desk 1"}
    revised = {"action": "take mug 1", "observation": "You take it.", "draft": "take pen 1"}
    steps = [
        kept | {"imagined": "You see a lamp 1.", "p": 0.01},
        revised | {"imagined": imagined, "refined": "take mug 1", "p": 0.93, "q": 0.81},
    ]
    episode = {"task_id": "unseen/7", "success": True, "reward": 1.0, "steps": steps}
    episode["initial_observation"] = "You are in a study.\nYour task: find a mug."
    return {"stage": "round_2", "split": "valid_unseen", "episode": episode}


@pytest.fixture(scope="module")
def render(tmp_path_factory):
    def render(results, metrics=(), example=None):
        path = tmp_path_factory.mktemp("report") / "report.html"
        write_report(path, results, list(metrics), example)
        return path.read_text(encoding="utf-8")

    return render


@pytest.fixture(scope="module")
def page(render):
    return render(make_results(), make_metrics(), make_example(AWKWARD))


@pytest.fixture
def printed(capsys, monkeypatch):
    def printed(results, example=None, columns=80):
        monkeypatch.setenv("COLUMNS", str(columns))
        monkeypatch.delenv("FORCE_COLOR", raising=False)
        print_summary(results, example)
        return capsys.readouterr().out

    return printed


def table_rows(page):
    rows = re.findall(r"<tr>(.*?)</tr>", page)
    return [" | ".join(re.findall(r"<t[hd]>(.*?)</t[hd]>", row)) for row in rows]


def chart_words(page):
    figures = re.findall(r"<figcaption>(.*?)</figcaption>(.*?)</figure>", page, re.DOTALL)
    return {title: set(re.findall(r">([^<]*)</text>", svg)) for title, svg in figures}


def test_page_tabulates_results_time_and_costs(page):
    assert {
        "warm_start | 134 | 40.0% | 32.0%-47.0% | - | 0.40 | 30.0 | 2.0%",
        "round_2 | 134 | 80.0% | 72.0%-87.0% | 70.0% | 0.80 | 18.0 | 2.0%",
        "round_2 | 0.860 | 0.125 | 20.0% | 10.0% | 70.0% | 60.0%",
        "Stage | rollouts | policy | world_model | Total",
        "warm_start | 10.0 s | 45.0 s | 45.0 s | 100.0 s",
        "Total | 100.0 s | 3.0 min | 3.0 min | 7.7 min",
        "training | 1,234,567 | 8,900 | 5 | 40 | 0 | 0 | 0",
    } <= set(table_rows(page))
    assert "hindsight" in page


def test_page_draws_every_curve(page):
    words = chart_words(page)
    assert {"success", "95% interval", "draft only", *STAGES} <= words["Success on valid_unseen"]
    assert set(SPLITS) <= words["Delta-F1 of the world model"]
    assert {"start", "policy", "world model", "teacher"} <= words["NLL on held-out episodes"]
    assert {"loss", "imitation", "refinement", "50 updates"} <= words["Training losses: policy"]
    assert not {"learning_rate", "gradient_norm", "state"} & words["Training losses: policy"]


def test_the_stages_of_a_run_that_inherits_its_start_stay_in_order(render):
    results = make_results()
    results["held_out"] = [row | {"delta_f1": 0.5} for row in results["held_out"][1:]]
    chart = render(results).partition("Delta-F1 of the world model")[2].partition("</figure>")[0]
    assert [word for word in re.findall(r">([^<]*)</text>", chart) if word in STAGES] == [*STAGES]


def test_page_refers_to_nothing_outside_itself(page):
    targets = re.findall(r"""(?:href="|src="|url\()(.)""", page)
    assert set(targets) == {"#"}


def test_page_shows_a_models_text_literally(page):
    assert "<script" not in page
    assert SPELLED in html.unescape(page)
    assert page.count('class="revised"') == 1


def test_names_in_charts_are_neither_markup_nor_mathematics(render):
    results = make_results() | {"held_out": []}
    results["evaluations"] = [evaluation(0, "valid_seen") | {"stage": r"<b>$\no$", "split": "<i>"}]
    page = render(results)
    assert "<b>" not in page
    assert "<i>" not in page
    assert r"&lt;b&gt;$\no$" in chart_words(page)["Success on &lt;i&gt;"]


def test_same_run_gives_the_same_page(render, page):
    assert render(make_results(), make_metrics(), make_example(AWKWARD)) == page


def test_run_with_nothing_finished(render, printed):
    results = make_results() | {"stages": [], "evaluations": [], "held_out": []}
    page = render(results)
    assert "No stage has been evaluated" in page
    assert NO_EXAMPLE in page
    assert NO_EXAMPLE in printed(results)


@pytest.mark.parametrize("loss", [0.0, math.nan, math.inf, None])
def test_degenerate_losses_still_give_a_chart(render, loss):
    results = make_results() | {"evaluations": [], "held_out": []}
    page = render(results, [{"stage": "round_1", "phase": "policy", "step": 1, "loss": loss}])
    assert "round_1" in chart_words(page)["Training losses: policy"]


def test_page_does_not_grow_with_the_number_of_updates(render):
    results = make_results() | {"evaluations": [], "held_out": []}
    short, long = (len(render(results, make_metrics(updates))) for updates in (200, 2000))
    assert long < 1.1 * short


def test_columns_that_no_stage_fills_are_left_out():
    record = {"stage": "a", "split": "b", "success_rate": 0.0, "urr": None, "brp": math.nan}
    (table,) = tables({"evaluations": [record]})
    assert [column.title for column in table.columns] == ["Success"]
    assert table.rows == [["a", "0.0%"]]


def test_reflexions_trials_stand_beside_its_success(printed):
    figures = {"success_rate": 0.75, "trials": 12, "first_trial_success_rate": 0.25}
    record = migrations.current_record({"stage": "a", "split": "b", **figures})
    results = make_results() | {"evaluations": [record]}
    (table,) = tables(results)
    assert [column.title for column in table.columns] == ["Success", "Trials", "Best of trials"]
    assert ["a", "25.0%", "12", "75.0%"] in map(str.split, printed(results).splitlines())


def test_only_revised_steps_show_their_reflection():
    kept, revised = turns(make_example()["episode"])
    assert kept.lines == {"action": "go to desk 1", "observed": "You see a mug 1."}
    assert revised.lines == {
        "draft": "take pen 1",
        "imagined": "Nothing happens.",
        "refined": "take mug 1",
        "gate": "p = 0.93, q = 0.81",
        "action": "take mug 1",
        "observed": "You take it.",
    }


def test_a_recorded_verdict_decides_whether_a_step_was_revised():
    step = {"action": "look", "observation": "", "draft": "Look.", "refined": "look"}
    steps = [step | {"revised": False}, step | {"refined": "Action: look", "revised": True}]
    assert [turn.revised for turn in turns({"steps": steps})] == [False, True]


def test_widest_table_fits_80_columns(printed):
    results = make_results()
    rates = dict.fromkeys(("success_rate", "draft_only_success_rate", "invalid_action_rate"), 1.0)
    for record in results["evaluations"]:
        record |= rates | {"success_ci95": [0.972, 1.0], "mean_steps": 100, "mean_reward": -10}
    lines = printed(results, make_example("long " * 60)).splitlines()
    assert max(map(len, lines)) <= 80
    for table in tables(results):
        assert all(row in map(str.split, lines) for row in table.rows)


def test_an_environments_many_figures_each_get_a_line(printed):
    results = make_results()
    results["evaluations"][0]["env"] = {f"a_long_name_{n}": n for n in range(12)}
    assert re.search(r"^a_long_name_11 +11\b", printed(results, None), re.MULTILINE)


def test_narrow_terminal_truncates_nothing(printed):
    output = printed(make_results(), make_example("#" * 200), columns=50)
    assert "…" not in output
    assert output.count("#") == 200


def test_terminal_shows_a_models_text_literally(printed):
    output = printed(make_results(), make_example(AWKWARD), columns=200)
    assert SPELLED in output
    assert output.replace("\n", "").isprintable()


def test_success_is_drawn_against_real_steps(render, page):
    title, results = "Success on valid_unseen, by real steps", make_results()
    for record in results["evaluations"]:
        record["real_steps"] = 1000 * STAGES.index(record["stage"])
    assert {"real steps", "2000"} <= chart_words(render(results))[title]
    assert title not in chart_words(page)
