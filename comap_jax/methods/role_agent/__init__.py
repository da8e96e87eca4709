"""Role-Agent (arXiv 2606.10917)."""

from comap_jax.methods.role_agent.train import RoleAgent
