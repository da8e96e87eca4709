from benchmarks import ceiling
from tests.methods.comap_search.corridor import PARAMS, searching


def test_the_true_simulator_finds_the_shortest_win():
    figures = ceiling.measure(searching(), PARAMS, "train")
    assert (figures["success_rate"], figures["mean_steps"]) == (1.0, 3.0)


def test_the_floor_asks_no_world_model():
    method = searching()
    figures = ceiling.measure(method, PARAMS, "train", perfect=False)
    assert figures["mean_steps"] > 3
    assert {request.role for request in method.harness.backend.requests} == {"policy"}
