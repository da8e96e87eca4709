"""Builds a method from a config, takes it through its stages, and opens finished ones again."""
