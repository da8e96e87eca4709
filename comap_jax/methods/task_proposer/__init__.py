"""A policy that sets its own tasks: the loop of Socratic-SWE (arXiv 2606.07412), on games."""

from comap_jax.methods.task_proposer.train import TaskProposer
