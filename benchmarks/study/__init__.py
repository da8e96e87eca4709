"""Turns the runs of the sweep `alfworld_study` into result files, and those into the manual."""
