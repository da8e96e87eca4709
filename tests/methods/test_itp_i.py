import pytest

from tests import prompted


def play(*replies, steps=1, **settings):
    settings = {"env.max_steps": steps, **settings}
    return prompted.evaluate(prompted.method("itp_i", prompted.in_turn(*replies), settings))


def test_the_forecast_is_as_long_as_the_policy_asks_and_is_not_remembered():
    first = "2", "right", "cell 1", "walk", "a wall", "It starts well.\nAction: right"
    record, (episode,), asked = play(*first, "0", "Action: left", steps=2)

    assert [a.request.role == "world_model" for a in asked[1:5]] == [False, True, False, True]
    assert asked[4].turns == ["cell 0", "right", "cell 1", "walk"]
    assert "> right\ncell 1\n> walk\na wall\n" in asked[5].last
    assert asked[7].turns[:2] == ["cell 0", "right"]
    assert "forecast" not in "".join(asked[7].turns)
    assert prompted.actions(episode) == ["right", "left"]
    assert [step["horizon"] for step in episode.to_json()["steps"]] == [2, 0]
    assert episode.steps[0].thought == "It starts well."
    assert (record["mean_horizon"], record["delta_f1"], record["delta_f1_steps"]) == (1, 1, 1)


@pytest.mark.parametrize(("said", "horizon"), [("K = 3.", 3), ("40", 5), ("a few", 1)])
def test_a_prompted_world_model_forecasts_in_one_reply(said, horizon):
    replies = said, "It will rain.", "Action: wait"
    record, _, asked = play(*replies, **{"prompting.world_model": "prompted"})
    assert f"{horizon} in all" in asked[1].last
    assert "It will rain." in asked[2].last
    assert (record["mean_horizon"], record["delta_f1"]) == (horizon, None)
