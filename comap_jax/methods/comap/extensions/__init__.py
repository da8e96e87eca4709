"""Additions to COMAP that are not the paper's. Each is off by default."""
