import dataclasses

from comap_jax.data.episodes import Step
from tests import trained
from tests.trained import WON, says, taught


def test_only_the_experts_actions_are_learned():
    noisy = dataclasses.replace(WON, steps=(Step("wait", "cell 0", random=True), *WON.steps[:2]))
    sft = trained.method("sft", demonstrations=[noisy])
    assert sft.train("warm_start", {"policy": []}) == {"policy": ["policy"]}
    assert [
        (term, read.split("else.")[1], y)
        for term, read, y in taught(sft.harness.backend.fits[0].data)
    ] == [
        ("imitation", "cell 0waitcell 0", "right"),
        ("imitation", "cell 0waitcell 0rightcell 1", "right"),
    ]


def test_it_acts_on_the_prompts_that_it_learned_and_asks_for_nothing_else():
    asked = []
    sft = trained.method("sft", lambda role, text, request: asked.append(request) or says("right"))
    sft.train("warm_start", {"policy": []})
    record, (episode,) = sft.evaluate({"policy": []}, "tuning", ["tuning/0"])
    assert [r.prompt for r in asked] == [e.history for (e,) in sft.harness.backend.fits[0].data[0]]
    assert record["acting_costs"]["env_steps"] == 3
    assert [step.observation for step in episode.steps] == ["cell 1", "cell 2", "cell 3"]
