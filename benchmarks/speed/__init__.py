"""Times comap_jax beside its peers. `docs/performance.md` gives the method and the figures."""
