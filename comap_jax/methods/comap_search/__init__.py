"""COMAP carried further: search in the world model, distilled into the policy.

Read `search.py` for the step, `world_model.py` for what is predicted, and `train.py` for the round.
"""

from comap_jax.methods.comap_search.train import ComapSearch
