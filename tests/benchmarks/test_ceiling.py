from benchmarks import ceiling
from tests.methods.comap_search.corridor import PARAMS, searching


def test_the_true_simulator_finds_the_shortest_win():
    figures = ceiling.measure(searching(), PARAMS, "train")
    assert (figures["success_rate"], figures["mean_steps"]) == (1.0, 3.0)


def test_the_floor_asks_no_world_model():
    without = {"policy": PARAMS["policy"]}
    assert ceiling.measure(searching(), without, "train", perfect=False)["episodes"] > 0
