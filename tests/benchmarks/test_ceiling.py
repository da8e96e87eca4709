from benchmarks import ceiling
from tests.methods.comap_search.corridor import PARAMS, searching


def test_the_true_simulator_finds_the_shortest_win():
    figures = ceiling.measure(searching(), PARAMS, "train")
    assert (figures["success_rate"], figures["mean_steps"]) == (1.0, 3.0)
