"""Stands in for `python`: records how a host was started, and ends as `plan.json` says.

The plan lists attempts, each with one entry per host: a status, "run" to go on until a signal
comes and then save briefly, or "slow" for a save that outlasts the test.
"""

import json
import os
import signal
import sys
import time

stage = os.environ["STAGE"]
if sys.argv[2] in ("import comap_jax.main", "comap_jax.launching"):  # The run needs nothing.
    sys.exit()
if sys.argv[1] == "-c":
    os.execv(sys.executable, [sys.executable, "-IS", *sys.argv[1:]])
if sys.argv[2] == "spacy":
    with open(f"{stage}/installs", "a") as file:
        file.write("\0".join([*sys.argv[2:], "\n", ""]))
    sys.exit()

flags = dict(word.partition("=")[::2] for word in sys.argv)
host = int(flags.get("--host", os.environ.get("HOST", 0)))
attempt = sum(name.endswith(f"-{host}.json") for name in os.listdir(f"{stage}/hosts"))
with open(f"{stage}/plan.json") as file:
    plan = json.load(file)
action = plan[min(attempt, len(plan) - 1)][host]
signals = []


def record(running, saved=False):
    path = f"{stage}/hosts/{attempt}-{host}"
    seen = {"argv": sys.argv[1:], "env": dict(os.environ), "files": os.listdir()}
    state = {"pid": os.getpid(), "signals": signals, "running": running, "saved": saved}
    with open(path, "w") as file:
        json.dump(seen | state, file)
    os.rename(path, f"{path}.json")


def wait(seconds, count):
    end = time.time() + seconds
    while len(signals) < count and time.time() < end:
        time.sleep(0.01)


for number in signal.SIGINT, signal.SIGTERM:
    signal.signal(number, lambda number, _: signals.append(number))
print(f"hello from host {host}", flush=True)
record(running=isinstance(action, str))
if isinstance(action, int):
    sys.exit(action)
wait(30, 1)
record(running=isinstance(action, str))
wait(0.3 if action == "run" else 30, 2)
record(running=False, saved=len(signals) == 1)
sys.exit(128 + signals[0])
