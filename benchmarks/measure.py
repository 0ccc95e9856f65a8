"""Compile and sample one model, and print its times and memory as JSON. It imports nothing else large.

python benchmarks/measure.py MODEL [DATA]
"""

import json
import re
import sys
import time
from pathlib import Path

import mhdsl

began = time.perf_counter()
model = mhdsl.load(*sys.argv[1:])
_ = model.sampled_target
compiling = time.perf_counter() - began
fit = model.sample(draws=1000, seed=1, progress=False)
fit.summary()
peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
per_draw = 1e6 * fit.run.seconds["sampling"] / (fit.chains * fit.draws)
kept = sum(fit[name].nbytes for name in fit.parameters)
print(json.dumps([compiling, fit.run.seconds["warmup"], per_draw, peak, kept]))
