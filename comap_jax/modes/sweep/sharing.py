"""Finds a warm start that is the very one which a run would train."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from comap_jax.config import method_of
from comap_jax.modes.sweep.checks import Checked
from comap_jax.runner.stored import plan_of, read_plan
from comap_jax.schema import Config, shapes_warm_start
from comap_jax.workdir import RunPlan, Workdir

STAGE = "warm_start"


def find_warm_start(run: Checked, others: Iterable[Workdir]) -> str | None:
    """Returns it as a value of `init_from`. It goes by what the others have stored."""
    for other in others:
        if (
            STAGE in other.finished_stages()
            and other.read_manifest()["fingerprints"] == run.inputs.fingerprints
            and can_take(run.config, read_plan(other), other.read_config())
        ):
            return warm_start_of(other)
    return None


def warm_start_of(workdir: Workdir) -> str:
    path = workdir.checkpoint(workdir.finished_stage(STAGE))
    return str(path.resolve() if isinstance(path, Path) else path)


def can_take(config: Config, plan: RunPlan, theirs: Mapping[str, Any]) -> bool:
    """Whether a run has every weight that a run of `config` would have after its warm start."""
    ours = plan_of(config)
    return (
        ours.warm_start_key is not None
        and config.init_from is None
        and ours.warm_start_key == plan.warm_start_key
        and set(ours.roles) <= {*plan.roles, *method_of(config).policy_copies}
        and all(theirs.get(k) == config.values[k] for k in ours.keys if shapes_warm_start(k))
    )
