"""Delta-F1, URR, HRR and BRP of a scripted agent, worked out by hand."""

import pytest

from tests.methods.comap.corridor import PARAMS, comap, kind, text
from tests.scripted import Corridors, says


def evaluated(policy, steps=3):
    """`policy` gives a cell's draft and reflection. The world model always imagines `cell 1`."""

    def model(request):
        if request.role != "policy":
            return says("cell 1")
        history = text(request.prompt).partition("Not done yet")[0]
        draft, refined = policy[int(history.rpartition("cell ")[2][0])]
        return says(draft) if kind(request) == "draft" else says(refined, p=0.9)

    env = Corridors()
    env.facts = lambda state: frozenset([state])
    method = comap(model=model, env=env, **{"env.max_steps": steps})
    method.harness.backend.nll = lambda weights, examples: 0.0
    return method.evaluate(PARAMS, "tuning", ["tuning/0"])


def test_a_revision_that_saves_the_episode():
    record, (episode,) = evaluated({0: ("right", "walk"), 1: ("wait", "right"), 2: ("right",) * 2})
    assert (episode.success, record["draft_only_success_rate"], record["revisions"]) == (True, 0, 2)
    # The draft would have won in cells 0 and 2. Reflection changed it in cells 0 and 1.
    assert (record["urr"], record["hrr"], record["brp"]) == (1 / 2, 0, 1 / 2)
    assert [step.gain for step in episode.steps] == [0, 1, None]
    # Waiting in cell 1 really leads to cell 1, as imagined, although cell 2 was observed.
    assert [step.draft_outcome for step in episode.steps] == ["cell 1", "cell 1", None]
    assert record["delta_f1"] == pytest.approx(2 / 3)


def test_a_revision_that_loses_it():
    record, (episode,) = evaluated({0: ("right",) * 2, 1: ("right",) * 2, 2: ("right", "wait")})
    assert (episode.success, record["draft_only_success_rate"]) == (False, 1)
    assert (record["urr"], record["hrr"], record["brp"]) == (1, 1, 0)


def test_no_revision_has_no_precision():
    record, _ = evaluated(dict.fromkeys(range(3), ("right", "right")))
    assert (record["urr"], record["hrr"], record["brp"]) == (0, 0, None)
