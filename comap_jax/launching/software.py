"""What a config needs installed, beyond the package itself."""

import importlib.metadata
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from comap_jax.config import method_of
from comap_jax.errors import UserError, missing_extra
from comap_jax.runner.inputs import env_options
from comap_jax.schema import Config

DEBIAN_PACKAGES = {"scienceworld": "default-jre-headless", "alfworld": "build-essential"}
"""By extra. ALFWorld's official engine is compiled as it is installed."""


def extras(config: Config) -> list[str]:
    env, source = config.env, config.data.demonstrations
    needed = {
        "alfworld": env.name == "alfworld" and env.engine == "official",
        "data": source is not None and source != "expert" and not Path(source).is_file(),
        "gym": env.name == "gym",
        "openenv": env.name == "openenv",
        "plancraft": env.name == "plancraft" and not env.data_dir,
        "scienceworld": env.name == "scienceworld",
        "webshop": env.name == "webshop" or (env.name, env.game) == ("agentgym", "webshop"),
        **{name: name in (config.trackers or ()) for name in ("mlflow", "wandb")},
    }
    return sorted([*filter(needed.get, needed), *method_of(config).extras(config)])


def tagger(config: Config) -> str:
    """Returns the spaCy model that WebShop falls back on, and nothing for other environments."""
    if config.env.name != "webshop":
        return ""
    return str(env_options(config.env).get("tagger", "en_core_web_sm"))


def require_installed(names: Sequence[str]) -> None:
    """Refuses a Python that lacks one of these extras, or the Java that one needs."""
    for line in importlib.metadata.requires("comap_jax") or ():
        for extra in (name for name in names if f'"{name}"' in line):
            if not any(importlib.metadata.distributions(name=re.split(r"[^\w.-]", line)[0])):
                raise missing_extra("The run", extra)
    if "scienceworld" in names and not shutil.which("java"):
        raise UserError("ScienceWorld needs Java, and there is no `java` on the PATH.")
