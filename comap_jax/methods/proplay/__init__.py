"""ProPlay (arXiv 2606.12780)."""

from comap_jax.methods.proplay.stream import ProPlay
