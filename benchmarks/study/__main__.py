"""Stores the finished runs of the study, then rewrites the manual's tables and plot.

    python -m benchmarks.study runs/study

With no folder, it works from the stored files alone.
"""

import argparse

from benchmarks.study import pages, plot, records

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sweeps", nargs="*", help="Workdirs of the sweep alfworld_study")
records.collect(parser.parse_args().sweeps, pages.RESULTS)

rows = pages.read_rows()
if not (rows["comap"] and rows["sft"]):
    parser.exit(message="Stored. The tables need every seed of comap and of sft.\n")
for page in pages.PAGES:
    page.write_text(pages.filled(page.read_text("utf-8"), rows), "utf-8")
plot.draw(rows["comap"], rows["sft"], pages.PLOT)
