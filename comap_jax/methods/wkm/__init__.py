"""Planning with a world knowledge model (arXiv 2405.14205)."""

from comap_jax.methods.wkm.train import Wkm
