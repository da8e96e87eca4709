"""comap_jax's own sides. They run the engine and the trainer that a run uses."""

from comap_jax.config import resolve
from comap_jax.runner import process

process.prepare(resolve())
