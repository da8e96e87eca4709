import pytest

from comap_jax.inference import scheduler
from comap_jax.inference.engine import Capacity, Engine
from comap_jax.inference.requests import Act, AskExpert, Fork
from tests import tiny
from tests.scripted import Corridor


def run(program, privileged):
    engine = Engine(tiny.MODEL, {}, Capacity(2, 64, 2, 8), stop_ids=())
    ((_, result),) = scheduler.run(engine, [scheduler.Job(program, 0, Corridor())], privileged)
    return result, engine.costs


@pytest.mark.parametrize("peek", [Fork(), AskExpert()])
def test_an_agent_under_evaluation_gets_no_fork_and_no_expert(peek):
    with pytest.raises(PermissionError):
        run((request for request in [peek]), privileged=False)


def test_a_fork_leaves_the_game_alone_and_everything_is_counted():
    def program():
        fork = yield Fork()
        yield Act((yield AskExpert(fork)), fork)
        return (yield Act("wait")).observation, fork.observation

    result, costs = run(program(), privileged=True)
    assert result == ("cell 0", "cell 1")
    assert (costs.env_steps, costs.expert_queries) == (2, 1)
