"""Sokoban and FrozenLake: games on a grid, in which a mistake can be final."""
