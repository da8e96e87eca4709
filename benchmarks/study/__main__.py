"""Stores the finished runs of a study, then rewrites the manual's tables and plot.

    python -m benchmarks.study runs/sokoban_study

With no folder, it works from the stored files alone.
"""

import argparse

from benchmarks.study import pages, records

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sweeps", nargs="*", help="Workdirs of the sweeps that end in _study")
records.collect(parser.parse_args().sweeps, pages.RESULTS)

for page in pages.PAGES:
    page.write_text(pages.filled(page.read_text("utf-8")), "utf-8")
pages.PLOT.write_bytes(pages.figure())
