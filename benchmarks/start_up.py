"""Time `petgate --help` and `import petgate` against `import mlflow`.

python benchmarks/start_up.py
"""

import argparse
import os
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from statistics import median

COMMANDS = {
    "petgate --help": [Path(sysconfig.get_path("scripts"), "petgate"), "--help"],
    "import petgate": [sys.executable, "-c", "import petgate"],
    "import mlflow": [sys.executable, "-c", "import mlflow"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    environment = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true"}
    seconds: dict[str, list[float]] = {name: [] for name in COMMANDS}
    for _ in range(1 + parser.parse_args().rounds):  # in turns, so that the machine's load falls on all alike
        for name, command in COMMANDS.items():
            start = time.perf_counter()
            subprocess.run(command, env=environment, check=True, capture_output=True)
            seconds[name].append(time.perf_counter() - start)
    typical = {name: median(times[1:]) for name, times in seconds.items()}  # the first round fills caches
    for name, taken in typical.items():
        print(f"{name:16} {taken:6.3f} s   {taken / typical['import mlflow']:.2f} of MLflow's import")


if __name__ == "__main__":
    main()
