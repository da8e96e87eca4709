"""COMAP (arXiv 2606.02372): a policy and a textual world model that learn from each other.

Read `agent.py` for the step, and `train.py` for the stages. A round then uses `rollouts.py` and
`losses.py`, and the stage before the rounds `labels.py`. What goes past the paper is in
`extensions/`, and is off by default.
"""

from comap_jax.methods.comap.train import Comap
