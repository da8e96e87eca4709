"""PlanCraft (Dagan et al., arXiv 2412.21033): our own engine and expert over its data."""
