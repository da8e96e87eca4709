"""The trial of `--mode=check`: `measure.py` runs it, and `findings.py` puts it into words."""
