"""Runs those named, or each benchmark but the long `soak`, in a process of its own.

Options, written as --name or --name=value, are passed on.
"""

import argparse
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
TOPICS = sorted(path.stem for path in FOLDER.glob("[!_]*.py") if path.stem != "harness")

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("topics", nargs="*", metavar="TOPIC", help=", ".join(TOPICS))
options, passed_on = parser.parse_known_args()
failed = []
for topic in options.topics or [topic for topic in TOPICS if topic != "soak"]:
    print(f"\n== {topic}", flush=True)
    command = [sys.executable, "-m", f"benchmarks.{topic}", *passed_on]
    if subprocess.run(command, cwd=FOLDER.parent).returncode:
        failed.append(topic)
sys.exit(f"\nFailed: {', '.join(failed)}" if failed else 0)
