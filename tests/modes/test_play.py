import io
import re

import pytest

from comap_jax import make_env
from comap_jax.data.episodes import Step, read_episodes
from comap_jax.evaluation.screen import Screen, marked
from comap_jax.main import main
from comap_jax.workdir import Workdir
from tests.runs import files


@pytest.fixture
def play(smoke_run, capsys, monkeypatch):
    def play(*flags, typed="", status=0):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        monkeypatch.setenv("COLUMNS", "1000")
        before = files(smoke_run)
        assert main(["--mode=play", f"--workdir={smoke_run}", *flags]) == status
        assert files(smoke_run) == before
        return "".join(capsys.readouterr())

    return play


def labelled(output, label):
    return [text.strip() for text in re.findall(rf"^[ \d>]+{label}  +(.*)", output, re.MULTILINE)]


def test_watching_shows_the_real_game(play):
    output, env = play("--task=valid_seen/2"), make_env("household")
    game = env.start("valid_seen/2")
    assert game.observation.splitlines()[-1] in output and "Lost at step 8" in output
    actions = labelled(output, "action")
    assert len(actions) == 8 and labelled(output, "gate") and labelled(output, "imagined")
    for action, shown in zip(actions, labelled(output, "observed"), strict=True):
        real = game.step(action).observation
        assert shown in (real, env.condense(real))


def test_typed_actions_are_imagined_and_then_played(play):
    env = make_env("household")
    game = env.start("tuning/0")
    action = game.expert_action()
    output = play("--manual", "--task=tuning/0", typed=f"?\n  {action.upper()} \r\n[bold]dance\n\n")
    assert "\n".join(game.admissible_actions()) in output
    assert labelled(output, "action")[:2] == [action, env.command("[bold]dance")]
    real = env.condense(game.step(action).observation)
    assert labelled(output, "observed")[:2] == [real, "That does not work."]
    assert len(labelled(output, "imagined")) == 3 and len(labelled(output, "draft")) == 1


def test_the_default_task_is_the_first_that_was_evaluated(play, smoke_run):
    first, *_ = read_episodes(Workdir(smoke_run).episodes("round_2", "tuning"))
    assert f"Task {first.task_id}," in play("--manual")


def test_after_the_warm_start_the_agent_only_drafts(play):
    output = play("--stage=warm_start")
    assert labelled(output, "imagined") and not labelled(output, "gate")


def test_a_prediction_is_not_held_against_another_actions_outcome(capsys):
    screen = Screen(lambda text: "as prompts show it")
    screen.step(Step("look", "in full", draft="look", imagined="dark"))
    screen.step(Step("look", "in full", draft="wait", imagined="dark"))
    assert labelled(capsys.readouterr().out, "observed") == ["as prompts show it", "in full"]


def test_too_long_an_action_is_refused_and_the_game_goes_on(play):
    output = play("--manual", "--config.prompt.cut=false", typed="go " * 99 + "\nlook\n")
    assert "prompt.max_action_tokens is" in output and labelled(output, "action") == ["look"]


def test_an_unknown_task_is_named_with_a_known_one(play):
    assert "no task '7'. Its ids are like 'tuning/7'" in play("--task=7", status=2)


def test_differences_are_marked_word_by_word():
    texts = marked("You see a pen 1.", "You see a mug 1 and a cd 2.")
    assert [[t.plain[s.start : s.end] for s in t.spans] for t in texts] == [
        ["pen"],
        ["mug", "and a cd 2"],
    ]


def test_a_games_text_cannot_drive_the_terminal(capsys):
    Screen(str).step(Step("[red]a", "\x1b[2J[/no]", imagined=":smile:"))
    output = capsys.readouterr().out
    assert "[red]a" in output and r"\x1b[2J[/no]" in output and ":smile:" in output
