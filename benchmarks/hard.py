"""Time the whole command on large structured models, beside stanli and another installation of mhdsl.

python benchmarks/hard.py DATA [--stan FOLDER] [--baseline PYTHON] [--limit 600] [--only co2,quakes]

DATA holds NAME.json for each model in benchmarks/hard. FOLDER holds the Stan twins that are not there.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODELS = Path(__file__).with_name("hard").resolve()
STANLI = (
    "import stanli, sys; print(stanli.Model(stan_file=sys.argv[1], data=sys.argv[2], fast_math=True)"
    ".sample(seed=1, refresh=0).summary())"
)


def seconds(command: list, limit: float) -> str:
    """With an empty model cache."""
    with tempfile.TemporaryDirectory() as cache:
        environment, began = os.environ | {"MHDSL_CACHE_DIR": cache}, time.perf_counter()
        try:
            done = subprocess.run(command, capture_output=True, timeout=limit, cwd=cache, env=environment)
        except subprocess.TimeoutExpired:
            return f"over {limit:g}"
        return f"{time.perf_counter() - began:.1f}" + (" (failed)" if done.returncode else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument("--stan", type=lambda text: Path(text).resolve(), default=MODELS)
    parser.add_argument("--baseline", type=os.path.abspath)
    parser.add_argument("--limit", type=float, default=600)
    parser.add_argument("--only", type=lambda text: text.split(","))
    options = parser.parse_args()
    print("| Model | mhdsl, s | Baseline, s | stanli, s |\n|---|--:|--:|--:|")
    for name in options.only or sorted(path.stem for path in MODELS.glob("*.mh")):
        data = options.data / f"{name}.json"
        sample = ["-m", "mhdsl", "sample", MODELS / f"{name}.mh", "--data", data, "--seed", "1"]
        twin = next((path for folder in (MODELS, options.stan) for path in folder.glob(f"{name}.stan")), None)
        commands = (
            [sys.executable, *sample],
            options.baseline and [options.baseline, *sample],
            twin and [sys.executable, "-c", STANLI, twin, data],
        )
        cells = (seconds(command, options.limit) if command else "" for command in commands)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
