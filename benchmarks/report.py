"""Times the report of 10,000 episodes against that of 100, in Chromium. It needs a finished run."""

import argparse
import dataclasses
import itertools
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from comap_jax.data.episodes import read_episodes
from comap_jax.evaluation.browser import Browser
from comap_jax.evaluation.report import write_report
from comap_jax.workdir import Workdir


def write(run: Workdir, count: int, path: Path) -> None:
    """Repeats the run's last episodes. A pack holds too few for repeats to make it smaller."""
    results, browser = run.read_results() or {}, Browser()
    last = results["evaluations"][-1]
    episodes = itertools.cycle(read_episodes(run.episodes(last["stage"], last["split"])))
    browser.add("all", [dataclasses.replace(next(episodes), task_id=str(i)) for i in range(count)])
    write_report(path, results, run.read_metrics(), None, browser)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Workdir, help="one that evaluates 100 tasks or more")
    run, opening = parser.parse_args().run, {}
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        chromium = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=offline
        )
        for count in 100, 10_000:
            start, seconds = time.monotonic(), []
            write(run, count, path := Path(folder, f"{count}.html"))
            writing = time.monotonic() - start
            for _ in range(5):
                page, start = chromium.new_page(), time.monotonic()
                page.goto(path.as_uri())
                page.wait_for_selector("#episode li")
                seconds.append(time.monotonic() - start)
                page.close()
            opening[count] = statistics.median(seconds)
            size = f"{path.stat().st_size / 1e6:.1f} MB, written in {writing:.1f} s"
            print(f"{count:,} episodes: {size}, open with an episode in {opening[count]:.2f} s")
    print(f"Ratio: {opening[10_000] / opening[100]:.1f}")


if __name__ == "__main__":
    main()
