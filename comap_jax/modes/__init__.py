"""One file for each `--mode`, and the runner that takes a method through its stages."""
