"""What `--mode=compare` puts together, keeps apart and refuses."""

import csv
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from comap_jax import methods, storage
from comap_jax.config import resolve
from comap_jax.core import StartingPoint
from comap_jax.evaluation.comparison import grid, plots, runs, sweeps, writing
from comap_jax.inference.requests import Costs
from comap_jax.main import main
from comap_jax.runner import recorder
from comap_jax.runner.stored import Origin, read_plan
from comap_jax.workdir import Workdir
from tests.cloud_storage import stand_in
from tests.runs import results
from tests.stored_runs import TRAINING, store, to_version_1

RESULTS = Path(__file__).parents[2] / "results/sokoban_study"
COMAP = {"method.name": "comap"}
HOSTILE = "=1+1;@x $\\frac$ \\input{a}%#&~^ *b* _c_ `d` <i>e</i> [f](g) a|b --\n\x1b[2J [/red] é"


def compared(*folders, reference=None):
    return grid.compare(runs.find(map(str, folders), read_plan), reference)


def rows(*folders, reference=None):
    """The lines of the CSV, by label."""
    text = writing.spreadsheet(compared(*folders, reference=reference))
    return {line["row"]: line for line in csv.DictReader(io.StringIO(text))}


@pytest.fixture
def refusal(capsys):
    def run(*arguments):
        assert main(["--mode=compare", *map(str, arguments)]) == 2
        return capsys.readouterr().err

    return run


def test_seeds_are_averaged(tmp_path):
    a = store(tmp_path / "a", (1, 1, 1, 0))
    b = store(tmp_path / "b", (1, 0, 0, 0), {"seed": 1, "rollout.slots": 3})
    line = rows(b, a)["sft"]
    assert (line["seeds"], line["interval_over"]) == ("0 1", "tasks and seeds")
    assert float(line["success"]) == float(line["mean_reward"]) == 0.5
    assert (float(line["training_env_steps"]), float(line["acting_env_steps"])) == (40, 3)


def test_the_keys_of_another_method_keep_no_seeds_apart(tmp_path):
    a = store(tmp_path / "a")
    b = store(tmp_path / "b", settings={"seed": 1, "rounds.count": 1, "method.alpha": 0.5})
    assert rows(a, b)["sft"]["seeds"] == rows(a, to_version_1(b))["sft"]["seeds"] == "0 1"


def test_differences_pair_tasks_by_id(tmp_path):
    ours, theirs = (np.random.default_rng(0).random((2, 60)) < 0.5).astype(int)
    backwards = [f"task/{i}" for i in range(60)][::-1]
    a, b = store(tmp_path / "a", ours[::-1], tasks=backwards), store(tmp_path / "b", theirs, COMAP)
    line, expected = rows(a, b)["sft"], stats.ttest_rel(ours, theirs).confidence_interval()
    assert line["reference"] == "comap"
    assert [float(line[f"difference_{end}"]) for end in ("low", "high")] == pytest.approx(expected)
    assert float(rows(a, b, reference="sft")["comap"]["difference"]) == -float(line["difference"])


@pytest.mark.parametrize(
    ("changes", "label"),
    [
        ({"settings": {"method.eta": 0.1}}, "comap, method.eta=0.1"),
        ({"settings": {"method.ablations": ("always_real",)}}, "comap: always_real"),
        ({"settings": {"model.name": "Qwen/Qwen3-8B"}}, "comap, Qwen/Qwen3-8B"),
        ({"settings": {"init_from": "/gone"}}, "comap, init_from=/gone"),
        (
            {"settings": {"data.noise": 0.1, "data.episodes": 9, "method.alpha": 0.5}},
            "comap, variant 1",
        ),
        ({"record": {"temperature": 0.0}}, "comap, eval.temperature=0.0"),
        ({"manifest": {"model_revision": "abc"}}, "comap, model.revision=abc"),
        ({"manifest": {"fingerprints": {"game rules": "1"}}}, "comap, game rules=1"),
    ],
)
def test_another_config_is_not_another_seed(tmp_path, changes, label):
    changes = {**changes, "settings": COMAP | {"seed": 1} | changes.get("settings", {})}
    found = rows(store(tmp_path / "a", settings=COMAP), store(tmp_path / "b", **changes))
    assert len(found) == 2 and found[label]["seeds"] == "1"


def test_prompting_rows_show_their_server_and_their_examples(tmp_path):
    react = store(tmp_path / "a", settings={"method.name": "react", "model.name": "m"})
    served = {"method.name": "react", "model.name": "m", "model.url": "http://127.0.0.1:1/v1"}
    rap = {"method.name": "rap", "model.name": "m", "prompting.examples": 5}
    found = rows(react, store(tmp_path / "b", settings=served), store(tmp_path / "c", settings=rap))
    assert list(found) == ["rap, m, prompting.examples=5", "react, m", "react, m on a server"]


def test_a_row_spans_environments_and_is_paired_within_its_model(tmp_path):
    for env, length in ("alfworld", 2048), ("webshop", 4096):
        for model in "small", "large":
            for method in "comap", "sft":
                settings = {"env.name": env, "prompt.context_length": length, "model.name": model}
                path, manifest = tmp_path / f"{env}{model}{method}", {"model_revision": model}
                store(path, settings=settings | {"method.name": method}, manifest=manifest)
    comparison = compared(*sorted(tmp_path.iterdir()))
    labels = ["sft, large", "comap, large", "sft, small", "comap, small"]
    assert [row.label for row in comparison.rows] == labels
    for column in comparison.columns:
        assert [cell.reference.label for cell in column.cells.values()] == [
            *["comap, large"] * 2,
            *["comap, small"] * 2,
        ]


def test_starts_are_told_apart_by_how_they_were_trained(tmp_path):
    def heir(seed, origin):
        start = f"{store(tmp_path / f'origin{seed}', settings=origin)}/checkpoints/warm_start"
        return store(tmp_path / f"heir{seed}", settings={"seed": seed, "init_from": start})

    found = rows(heir(0, {"seed": 0}), heir(1, {"seed": 1}), heir(2, {"seed": 7}))
    assert [line["seeds"] for line in found.values()] == ["0 1", "2"]


def test_the_refining_methods_warm_start_is_the_same_whichever_trained_it(tmp_path):
    def heir(name, **origin):
        stages, origin = ["warm_start", "round_3"], {"method.name": "eto", **origin}
        start = store(tmp_path / f"for_{name}", settings=origin, stages=stages)
        own = {"method.name": name, "rl.rounds": 3, "init_from": f"{start}/checkpoints/warm_start"}
        return store(tmp_path / name, settings=own, stages=stages)

    heirs = heir("grpo"), heir("eto"), heir("failure_agent", **{"dpo.beta": 0.3})
    assert set(rows(*heirs)) == {"grpo", "eto", "failure_agent"}
    (other,) = runs.find([heir("gigpo", **{"data.noise": 0.3})], read_plan).runs
    assert other.settings["init_from"] == "warm_start of a run with data.noise=0.3"


def test_a_shared_warm_start_is_the_runs_own_and_is_paid_for(tmp_path):
    """Of its own three steps, two repeat what the warm start had done."""
    spent = {
        "costs": {"training": dict.fromkeys(TRAINING, 3), "inherited": {"env_steps": 19}},
        "spent_by_stage": {"warm_start": {"env_steps": 21}},
    }
    heir = store(tmp_path / "b", settings={"seed": 1, "init_from": "/x"}, results=spent)
    sweeps.note_shared_start(Workdir(heir), "/x")
    line = rows(store(tmp_path / "a"), heir)["sft"]
    assert (line["seeds"], float(line["training_env_steps"])) == ("0 1", (40 + 20) / 2)


def test_nothing_counts_twice(tmp_path, refusal):
    run = store(tmp_path / "sweep/env/sft/seed_0")
    sweeps.add_to_list(tmp_path / "sweep", ["env/sft/seed_0"])
    (tmp_path / "link").symlink_to(run)
    assert rows(run, tmp_path / "sweep", tmp_path / "link", f"{run}/")["sft"]["seeds"] == "0"
    assert "count twice" in refusal(run, shutil.copytree(run, tmp_path / "copy"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"won": (1, 0)}, "2 and 4 tasks"),
        ({"tasks": ["task/0", "task/1", "task/2", "other"]}, "different tasks"),
        ({"won": (1,), "tasks": ["other"], "record": {"lost_episodes": 3}}, "different tasks"),
        ({"settings": {"env.max_steps": 9}}, "step limits are 9 and 30"),
        ({"results": {"success_means": "a guess"}}, "'a guess'"),
        ({"settings": {"env.seed": 1}, "opening": "Another room."}, "differ in env.seed"),
        ({"opening": "Another room."}, "'task/0' opens differently"),
    ],
)
def test_unlike_runs_share_no_column(tmp_path, refusal, changes, cause):
    a, b = store(tmp_path / "a", settings=COMAP), store(tmp_path / "b", **changes)
    message = refusal(a, b, f"--output={tmp_path}/out")
    assert cause in message and a in message and b in message
    assert not (tmp_path / "out").exists()


SHOP, SERVED = {"env.name": "webshop"}, {"env.name": "agentgym"}
CHEAP, DEAR = (f"Find a mug, and price lower than {n}.00 dollars" for n in (20, 90))


@pytest.mark.parametrize(
    ("env", "openings", "fingerprints", "cause"),
    [
        (SHOP, (CHEAP, DEAR), {}, "opens differently"),
        (SHOP, ("Find a mug", "Find a sofa"), {"training tasks": "b"}, "differ in training tasks"),
        (SHOP, (CHEAP, CHEAP), {"training tasks": "b"}, None),
        (SERVED | {"env.game": "webshop"}, (CHEAP, DEAR), {}, None),
        (SERVED | {"env.game": "webshop"}, (CHEAP, "Find a sofa"), {}, "opens differently"),
        ({"env.name": "scienceworld"}, ("a pot, a cup", "a cup, a pot"), {}, None),
        (SERVED | {"env.game": "scienceworld"}, ("a pot, a cup", "a cup, a pot"), {}, None),
        ({"env.name": "scienceworld"}, ("a pot", "a cup"), {}, "opens differently"),
        ({"env.name": "my:game"}, ("heads", "tails"), {"demonstrations": "b"}, None),
        ({"env.name": "my:game"}, ("heads", "tails"), {"maps": "b"}, "differ in maps"),
    ],
)
def test_a_task_id_must_be_one_task(tmp_path, refusal, env, openings, fingerprints, cause):
    a = store(tmp_path / "a", settings=env | COMAP, opening=openings[0])
    manifest = {"fingerprints": {"game rules": "0", **fingerprints}}
    b = store(tmp_path / "b", settings=env, opening=openings[1], manifest=manifest)
    assert cause in refusal(a, b) if cause else len(rows(a, b)) == 2


def test_a_servers_tokens_are_set_apart_and_its_zeros_are_no_costs(tmp_path):
    served = {"method.name": "react", "model.url": "http://127.0.0.1:1/v1"}
    silent = {"acting_costs": dict.fromkeys(grid.ACTING_COSTS, 0) | {"env_steps": 4}}
    a, b = store(tmp_path / "a", settings=served, record=silent), store(tmp_path / "b")
    assert "| react | - | - | 1 | 0 |" in writing.markdown(compared(a))
    assert rows(store(tmp_path / "c", settings=served))["react"]["acting_prompt_tokens"] == "20.0"
    remarked = ["do not compare" in "".join(compared(*each).notes) for each in ([a], [b], [a, b])]
    assert remarked == [False, False, True]


def test_the_newest_evaluation_of_the_last_stage_counts():
    records = [
        {"stage": s, "split": "test", "repeat": n} for s, n in (("a", 2), ("b", 0), ("b", 1))
    ]
    assert runs.latest_records({"stages": ["a", "b"], "evaluations": records}) == {
        "test": records[2]
    }


def test_an_episode_that_an_earlier_release_left_out_is_a_failure(tmp_path):
    a = store(tmp_path / "a", (1, 0, 0, 1), COMAP)
    b = store(tmp_path / "b", (1, 0, 0), record={"lost_episodes": 1})
    found = {name: (x["tasks"], float(x["success"])) for name, x in rows(a, b).items()}
    assert found == {"comap": ("4", 0.5), "sft": ("4", 0.25)}
    assert float(rows(b)["sft"]["success"]) == 0.25
    assert f"{b} lost 1" in compared(a, b).notes[0]


def test_unfinished_runs_are_named_and_left_out(tmp_path, refusal):
    store(tmp_path / "env/sft/seed_0")
    begun = store(tmp_path / "env/comap/seed_0", settings=COMAP, stages=["warm_start"])
    sweeps.add_to_list(tmp_path, ["env/sft/seed_0", "env/comap/seed_0", "env/comap/seed_1"])
    comparison = compared(tmp_path)
    assert [row.label for row in comparison.rows] == ["sft"]
    assert "seed_0 (after warm_start)" in comparison.notes[0] and "seed_1" in comparison.notes[1]
    assert begun in refusal(begun)


@pytest.mark.parametrize("name", methods.names())
def test_a_run_is_finished_with_its_methods_last_stage_alone(tmp_path, name):
    method = methods.load(name)
    variants = [{}, *({"rounds.count": 0, "method.ablations": (a,)} for a in method.ablations)]
    for variant in variants:
        stages = method.stages(resolve(settings := {"method.name": name, **variant}))
        for count in {max(len(stages) - 1, 1), len(stages)}:
            run = store(tmp_path, settings=settings, stages=stages[:count])
            assert len(runs.find([run], read_plan).runs) == (count == len(stages))
            assert len(runs.find([to_version_1(run)], read_plan).runs) == (count == len(stages))


def test_a_run_of_the_first_release(tmp_path):
    old = store(tmp_path / "old", settings=COMAP | {"init_from": "/gone"})
    stored = results(tmp_path / "old")
    del stored["success_means"], stored["evaluations"][0]["acting_costs"]
    Workdir(old).write_results(stored)
    to_version_1(old, without=("method.ablations", "env.game", "lookahead.candidates"))
    line = rows(old, store(tmp_path / "new"))["comap, init_from=/gone"]
    assert (line["success"], line["acting_env_steps"]) == ("0.5", "")
    assert "40 or more" in writing.markdown(compared(old))


def test_a_real_run(smoke_run):
    stored, line = results(smoke_run), rows(smoke_run)["comap"]
    last = stored["evaluations"][-1]
    figures = [float(line[f"success{end}"]) for end in ("", "_low", "_high")]
    assert figures == pytest.approx([last["success_rate"], *last["success_ci95"]])
    assert float(line["acting_env_steps"]) == last["mean_steps"]
    assert float(line["training_trained_tokens"]) == stored["costs"]["training"]["trained_tokens"]


@pytest.mark.parametrize("stores_last_trials", [False, True])
def test_reflexion_stands_with_its_first_trial(tmp_path, stores_last_trials):
    """It wins the first task at once, and the next two later."""
    notes = {"task/0": [], "task/1": ["a"], "task/2": ["a", ""], "task/3": ["a", "b"]}
    record, won = {"trials": 3, "first_trial_success_rate": 0.25, "notes": notes}, (1, 1, 1, 0)
    if not stores_last_trials:
        record["won_at_trial"], won = {"task/0": 1, "task/1": 2, "task/2": 3}, (1, 0, 0, 0)
        record["best_of_n_success_rate"] = 0.75
    settings = {"method.name": "reflexion", "reflexion.trials": 3}
    folders = [
        store(tmp_path / "a", won, settings, record=record),
        store(tmp_path / "b", (1, 0, 0, 0)),
        store(tmp_path / "c", (1, 1, 0, 1), COMAP),
    ]
    text, lines = writing.markdown(compared(*folders)), rows(*folders)
    for key in (name + end for name in ("success", "difference") for end in ("", "_low", "_high")):
        assert lines["reflexion"][key] == lines["sft"][key]
    assert "| reflexion | 1 | 25.0 |" in text
    assert "| reflexion, best of 3 trials | 1 | 75.0 |" in text


def test_sopr_is_only_ever_a_judges(tmp_path):
    def run(name, settings, **env):
        return store(tmp_path / name, settings=settings, record={"env": env})

    proxy, judged = run("a", {}, finish_rate=0.9), run("b", COMAP, sopr=0.4, judge_model="j")
    assert "SoPR" not in writing.markdown(compared(proxy))
    assert [line["sopr"] for line in rows(proxy, judged).values()] == ["", "0.4"]
    assert rows(judged, run("c", COMAP | {"seed": 1}))["comap"]["sopr"] == ""
    other = run("d", {}, sopr=0.9, judge_model="k")
    assert [line["sopr"] for line in rows(other, judged).values()] == ["", ""]
    assert "judges differ" in compared(other, judged).notes[0]


def test_names_stay_text(tmp_path):
    run = store(tmp_path / "a", settings={"model.name": HOSTILE, "env.name": HOSTILE})
    comparison = compared(run, store(tmp_path / "b"))
    label = writing.one_line(comparison.rows[0].label)
    assert "\\x1b" in label and "\n" not in label

    blocks = MarkdownIt("commonmark").enable(["table"]).parse(writing.markdown(comparison))
    spans = [span for block in blocks for span in block.children or ()]
    assert {span.type for span in spans} == {"text", "strong_open", "strong_close"}
    assert label in [span.content for span in spans]

    assert (
        r"sft, =1+1;@x \$\textbackslash{}frac\$ \textbackslash{}input\{a\}\%\#\&"
        r"\textasciitilde{}\textasciicircum{} {*}b{*} \_c\_ "
    ) in writing.latex(comparison)

    text = writing.spreadsheet(comparison)
    for delimiter in ",;":
        cells = [
            cell for line in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in line
        ]
        assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]


@pytest.mark.slow
def test_the_command_writes_every_file_without_jax(tmp_path):
    a = store(tmp_path / "a", settings={"model.name": HOSTILE, "env.name": HOSTILE})
    flags = "--mode=compare", a, f"--output={tmp_path}/out", f"--workdir={store(tmp_path / 'b')}"
    command = [sys.executable, "-X", "importtime", "-m", "comap_jax.main", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "jaxlib" not in done.stderr
    assert "[/red]" in done.stdout and "\x1b" not in done.stdout
    files = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert len(files) == 12 and files["success.svg"].startswith(b"<?xml")
    assert files["success.png"].startswith(b"\x89PNG") and files["costs.pdf"].startswith(b"%PDF")


def test_a_bucket_is_like_a_disk(tmp_path):
    folder = storage.locate(stand_in().new_folder())
    store(folder / "env/sft/seed_0")
    sweeps.add_to_list(folder, ["env/sft/seed_0"])
    assert rows(folder) == rows(store(tmp_path / "a"))


def test_mistakes_are_named(tmp_path, refusal):
    run = store(tmp_path / "a")
    assert "needs folders" in refusal()
    assert "neither a run" in refusal(tmp_path)
    assert "takes no --config.seed" in refusal(run, "--config.seed=1")
    assert "Did you mean 'sft'" in refusal(run, "--reference=sfft")

    (mine := tmp_path / "comparison.md").write_text("mine")
    assert "would overwrite" in refusal(run, f"--output={tmp_path}")
    assert "is a file" in refusal(run, f"--output={mine}")
    assert mine.read_text() == "mine"

    for listing in {"format_version": 2, "runs": []}, {"format_version": 1, "runs": ["../a"]}:
        (tmp_path / "sweep.json").write_text(json.dumps(listing))
        assert "sweep.json is damaged" in refusal(tmp_path)
    (tmp_path / "a/episodes/warm_start/test.jsonl").write_text("")
    assert "test.jsonl does not hold" in refusal(run)
    assert "is damaged" in refusal(store(tmp_path / "b", results={"costs": None}))


def test_learning_curves_are_means_over_seeds_against_real_steps(tmp_path):
    for seed in 0, 1, 2:
        run = Workdir(store(tmp_path / str(seed), settings={"seed": seed}))
        watched = {"split": "tuning", "repeat": 0, "watched": True}
        points = [
            watched
            | {"stage": stage, "real_steps": steps + 2 * seed, "success_rate": rate + seed / 10}
            for stage, steps, rate in (("first", 10, 0.1), ("warm_start", 50, 0.5))
        ]
        stored = run.read_results()
        run.write_results(stored | {"evaluations": points + stored["evaluations"]})
    (axes,) = plots.curves(compared(*tmp_path.iterdir())).axes
    (line,), (band,) = axes.lines, axes.collections
    np.testing.assert_allclose(line.get_xydata(), [[12, 20], [52, 60]])
    ends = {y for x, y in band.get_paths()[0].vertices if x == 52}
    assert sorted(ends) == pytest.approx(stats.ttest_1samp([50, 60, 70], 0).confidence_interval())


def test_stored_records_are_rows_whose_names_stay_text(tmp_path, refusal, monkeypatch):
    for other in "_success", "_differences", "_costs":
        monkeypatch.setattr(plots, other, lambda comparison: None)
    name = "=_$\\frac$ <b>&%#"
    row = shutil.copytree(RESULTS / "comap_search", tmp_path / "study" / name)
    assert main(["--mode=compare", str(row.parent), f"--output={tmp_path / 'out'}"]) == 0
    (line,) = csv.DictReader(io.StringIO((tmp_path / "out/comparison.csv").read_text()))
    won = "".join(json.loads(path.read_text())["won"]["test"] for path in row.iterdir())
    assert line["row"] == f"'{name}"
    assert float(line["success"]) == pytest.approx(won.count("1") / len(won))
    texts = {e.text for e in ElementTree.parse(tmp_path / "out/curves.svg").iter()}
    assert {name, f"{name}, drafts alone"} <= texts
    assert (tmp_path / "out/curves.pdf").read_bytes().startswith(b"%PDF")

    first = json.loads((row / "seed_0.json").read_text())
    for change, cause in ({"config": {}}, "different settings"), ({"won": {"a": "2"}}, "damaged"):
        (row / "seed_0.json").write_text(json.dumps(first | change))
        assert cause in refusal(row)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX, with adjustbox")
def test_pdflatex_sets_any_name(tmp_path):
    name = HOSTILE + "".join(map(chr, range(32, 300))) + "中"
    runs = store(tmp_path / "a", settings={"model.name": name}), store(tmp_path / "b")
    start = r"\documentclass{article}\usepackage{booktabs,adjustbox}\begin{document}"
    text = start + "\n" + writing.latex(compared(*runs)) + r"\end{document}"
    (tmp_path / "paper.tex").write_text(text, "utf-8")
    command = "pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "-draftmode", "paper.tex"
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=60)
    assert done.returncode == 0, done.stdout


def test_a_start_that_gives_only_its_policy_is_charged_only_for_that(tmp_path):
    source = Workdir(tmp_path)
    for phase, steps in ("policy", 0), ("rollouts", 30), ("tuning/episodes", 7), ("world_model", 0):
        source.log({"stage": "warm_start", "phase": phase, "env_steps": steps, "trained_tokens": 5})
    start, spent = StartingPoint("warm_start", {}), {"env_steps": 130, "trained_tokens": 15}
    assert recorder.inherited(Origin(source, start), spent) == Costs(**spent)
    partly = Origin(source, start._replace(counts_as_finished=False))
    assert recorder.inherited(partly, spent) == Costs(env_steps=100, trained_tokens=5)


def test_an_older_run_that_searched_is_no_seed_of_one_that_did_not(tmp_path):
    a, b = (
        to_version_1(
            store(tmp_path / str(n), settings=COMAP | {"seed": n, "lookahead.candidates": n})
        )
        for n in (0, 6)
    )
    assert sorted("lookahead.candidates=6" in label for label in rows(a, b)) == [False, True]
