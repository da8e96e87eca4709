"""Imagine-then-Plan, trained (arXiv 2601.08955)."""

from comap_jax.methods.itp_r.train import ItpR
