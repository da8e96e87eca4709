"""Methods are found by name, and a plug-in's mistakes are named before anything is written."""

import sys

import pytest

from comap_jax import methods
from comap_jax.config import resolve
from comap_jax.errors import UserError
from comap_jax.main import main
from tests import trained

PLUG_IN = """from pathlib import Path
from comap_jax.core import *

class Keys(Section):
    rounds: PositiveInt = 1
    {keys}

class Mine(IterativeMethod):
    sections = {{"mine": Keys}}
    {members}

    def train_round(self, number, params):
        return {result}
{more}
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def write(**parts):
        usual = {"keys": "", "members": "", "result": "{}", "more": ""}
        (tmp_path / "own_method.py").write_text(PLUG_IN.format(**usual | parts))

    yield write
    sys.modules.pop("own_method", None)


@pytest.fixture
def refusal(tmp_path, capsys):
    def run(name, *settings):
        flags = (f"--config.{setting}" for setting in (f"method.name={name}", *settings))
        assert main(["--config=smoke", f"--workdir={tmp_path}/run", *flags]) == 2
        assert not (tmp_path / "run").exists()
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize("name", methods.names())
def test_each_built_in_method_is_the_class_of_its_name_and_takes_the_defaults(name):
    method, config = methods.load(name), resolve({"method.name": name})
    assert method.__name__.lower() == name.replace("_", "")
    assert {*method.trained_roles(config), *method.acting_roles(config)} <= {*method.roles(config)}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("grop", "Did you mean 'grpo'"),
        ("own_method.py:Mine", "not of the form"),
        ("other_method:Mine", "Set method.code_dir"),
        ("own_method:Mien", "Did you mean 'Mine'"),
        ("own_method:Keys", "not a subclass of comap_jax.core.Method"),
        ("own_method:IterativeMethod", "must define train_round"),
    ],
)
def test_a_bad_name(write, refusal, name, cause):
    write()
    assert cause in refusal(name)


def stages(names):
    return {"members": f"stages = classmethod(lambda cls, config: {names})"}


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"more": "def broken(:"}, "SyntaxError"),
        ({"more": "import no_such_library"}, "own_method.py, line 14"),
        ({"members": "sections = [Keys]"}, "must be a dict of `Section` classes"),
        ({"members": "sections = {'mine': Keys()}"}, "must be a dict of `Section` classes"),
        ({"members": "sections = {'mine': dict}"}, "not a subclass of comap_jax.core.Section"),
        (
            {"members": "sections = {'train': Keys}"},
            "'train' of own_method:Mine needs another name",
        ),
        ({"members": "sections = {'values': Keys}"}, "needs another name"),
        ({"members": "sections = {'my.keys': Keys}"}, "needs another name"),
        ({"members": "sections = {'rl': Keys}"}, "cannot change the default of rl.rounds"),
        ({"members": "sections = {}"}, "needs a field `rounds`"),
        (
            {"more": "class K(Section):\n n: int\nMine.sections = {'k': K}"},
            "a default for each key",
        ),
        ({"keys": "epochs = 5"}, "must give epochs a type"),
        (
            {"keys": "where: Path = Path()"},
            "mine.where",
        ),
        ({"keys": "count: PositiveInt = 0"}, "bad default for mine.count"),
        ({"keys": "sizes: dict = {}"}, "bad default for mine.sizes"),
        (stages([]), "needs stages with different one-word names"),
        (stages(["a", "a"]), "needs stages with different one-word names"),
        (stages(["first stage"]), "needs stages with different one-word names"),
    ],
)
def test_a_bad_plug_in(write, refusal, parts, cause):
    write(**parts)
    assert cause in refusal("own_method:Mine")


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("mine.rouds=2", "Did you mean 'mine.rounds'"),
        ("mine.rounds=0", "mine.rounds must be a whole number, 1 or more"),
        ("mine.rounds=7", "AssertionError: too many"),
        ("method.ablations=no_reflection", "own_method:Mine ablation"),
    ],
)
def test_a_bad_value_of_a_plug_in(write, refusal, setting, cause):
    write(keys="def __post_init__(self):\n        assert self.rounds < 5, 'too many'")
    assert cause in refusal("own_method:Mine", setting)


@pytest.mark.parametrize("result", ["None", "params['policy']", "{'polcy': []}"])
def test_a_round_must_return_weights_by_role(write, result):
    write(result=result)
    with pytest.raises(UserError, match=r"a dict of weights by role: \['policy'\]"):
        trained.method("own_method:Mine").train("round_1", {"policy": {"params": {}}})
