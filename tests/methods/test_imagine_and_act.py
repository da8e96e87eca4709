import pytest

from tests import prompted


def play(*replies, world_model="trained"):
    settings = {"env.max_steps": len(replies) // 3, "prompting.world_model": world_model}
    return prompted.evaluate(
        prompted.method("imagine_and_act", prompted.in_turn(*replies), settings)
    )


def test_the_second_reply_is_executed_and_only_what_happened_is_remembered():
    _, (episode,), asked = play("left", "a pit", "right", "walk", "cell 2", "")

    assert [a.request.role for a in asked[:3]] == ["policy", "world_model", "policy"]
    assert asked[1].turns == ["cell 0", "left"]
    assert "a pit" in asked[2].last
    assert asked[3].turns == ["cell 0", "right", "cell 1"]
    assert [(s.draft, s.action, s.revised) for s in episode.steps] == [
        ("left", "right", True),
        ("walk", "walk", False),  # The second reply held no action.
    ]


def test_delta_f1_counts_only_imagined_actions_that_were_executed():
    steps = (
        ("left", "cell 1", "right"),
        ("walk", "cell 2. Dark.", "walk"),
        ("walk", "cell 3", "walk"),
    )
    record, _, _ = play(*sum(steps, ()))
    # One of two new facts is right, so F1 is 2/3. The other state is exact.
    assert (record["delta_f1"], record["delta_f1_steps"]) == (pytest.approx(5 / 6), 2)
    assert record["echo_delta_f1"] == 0


def test_a_prompted_world_model_is_the_policy_in_a_turn_of_its_own():
    _, (episode,), asked = play("left", "a pit", "right", world_model="prompted")
    assert (asked[1].request.role, asked[1].turns[:2]) == ("policy", ["cell 0", "left"])
    assert "Take the part of the game" in asked[1].last
    assert episode.steps[0].imagined == "a pit"
