"""InterCode-SQL (Yang et al., arXiv 2306.14898), on SQLite."""
