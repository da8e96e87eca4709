"""Turns the runs of a study's sweep into result files, and those into the manual."""
