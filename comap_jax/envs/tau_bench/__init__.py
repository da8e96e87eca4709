"""The original tau-bench (Yao et al., arXiv 2406.12045): our own tools over its data."""
