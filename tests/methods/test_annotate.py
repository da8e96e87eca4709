import types

import pytest

from comap_jax.core.examples import annotate


@pytest.mark.parametrize(("items", "found"), [((), ["A", "B"]), ([["c"]], ["C"]), ([[]], [])])
def test_the_items_are_the_demonstrations_unless_given(items, found):
    def play(phase, state, tasks, program, **_):
        return [program(task, "") for task, _ in tasks]

    harness = types.SimpleNamespace(demonstrations=["a", "b"], play=play)
    assert annotate(harness, "labels", {}, str.upper, str, *items) == found
