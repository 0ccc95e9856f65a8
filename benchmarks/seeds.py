"""Run the cases of seeds.toml over many seeds, and count the runs that are `ok`, and `ok` yet wrong.

python benchmarks/seeds.py [--seeds 100] [--only a,b] [--kernels rwm,nuts] [--draws 50000]

An answer is wrong if it is more than five Monte Carlo errors from the exact one. The last column pools the
errors of all seeds, so it shows a bias too small for one run to show.
"""

import argparse
import sys
import time
import tomllib
from pathlib import Path

import numpy as np

import mhdsl
from mhdsl.results.diagnostics import estimate

CASES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
LARGEST_ERROR = 5.0
SMALLEST_SHARE = 0.97


def errors(fit, case: dict) -> tuple[np.ndarray, np.ndarray]:
    """For each expectation, the estimate's error and its Monte Carlo error."""
    names = {"log": np.log} | {name: fit[name] for name in fit.parameters}
    found = estimate(np.stack([np.asarray(eval(text, names), float) for text in case["mean"]], axis=2))
    return found.mean - list(case["mean"].values()), found.mcse


def run_case(name: str, kernel: str, seeds: int, draws: int | None) -> bool:
    case = CASES[name]
    model, began = mhdsl.parse(case["model"], case.get("data")), time.process_time()
    ok, wrong, named, all_errors = 0, [], 0, []
    for seed in range(1, seeds + 1):
        fit = model.sample(kernel, draws=draws, seed=seed, progress=False)
        ok += fit.ok
        if "fails" in case:
            named += any(case["fails"] in problem for problem in fit.problems)
            wrong += [seed] * fit.ok
        elif fit.ok:
            all_errors.append(errors(fit, case))
            wrong += [seed] * (not (np.abs(all_errors[-1][0]) <= LARGEST_ERROR * all_errors[-1][1]).all())
    remark = f"cause named in {named}" if "fails" in case else ""
    if all_errors:
        error, mcse = np.moveaxis(all_errors, 1, 0)
        remark = f"{np.abs(error.sum(0) / np.linalg.norm(mcse, axis=0)).max():.1f}"
    seconds = (time.process_time() - began) / seeds
    print(f"| {name} | {kernel} | {ok} | {len(wrong)} | {seconds:.2f} | {remark} |", *wrong, flush=True)
    return not wrong and (named if "fails" in case else ok) >= SMALLEST_SHARE * seeds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--draws", type=int)
    for option in ("--only", "--kernels"):
        parser.add_argument(option, type=lambda text: text.split(","))
    args = parser.parse_args()
    print("| Case | Kernel | `ok` | `ok` and wrong | CPU seconds a run | Pooled error |\n" + "|---" * 6 + "|")
    passed = [
        run_case(name, kernel, args.seeds, args.draws)
        for name in args.only or CASES
        for kernel in args.kernels or CASES[name].get("kernels", ["auto"])
    ]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
