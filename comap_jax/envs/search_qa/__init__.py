"""Question answering with a search tool, after Search-R1 (Jin et al., arXiv 2503.09516)."""
