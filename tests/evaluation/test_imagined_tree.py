from comap_jax.data.episodes import Step
from comap_jax.evaluation.imagined_tree import outline
from comap_jax.evaluation.screen import Screen


def node(parent, action, imagined, planned=False, **heads):
    estimate = {"rejected": 0, "done": 0, "won": 0, "value": 0.5} | heads
    return {
        "parent": parent,
        "action": action,
        "imagined": imagined,
        "planned": planned,
        **estimate,
    }


TREE = [
    node(None, "Up", "P_\n_O", rejected=0.9),
    node(None, "Right", "_P\n_O", planned=True),
    node(None, "Jump", None, done=1),
    node(1, "Down", "[b]", planned=True, done=1, won=1),
]


def test_each_step_stands_below_its_parent():
    assert outline(TREE).splitlines() == [
        "- Up (rejected)  P_ / _O",
        "* Right (value 0.50)  _P / _O",
        "  * Down (wins)  [b]",
        "- Jump (loses)",
    ]


def test_play_shows_the_tree_and_what_was_expected_beside_what_happened(capsys):
    info = {"tree": TREE, "expected": "a door"}
    Screen(str).step(Step("Right", "a wall", draft="Up", revised=True, info=info))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.strip().splitlines()]
    assert "* Down (wins) [b]" in lines and lines[-2:] == ["expected a door", "observed a wall"]
