"""The `mhdsl` command. Each subcommand imports what it needs when it runs, to start quickly."""

import gc
import os
import sys
from contextlib import suppress
from typing import NoReturn

OBJECTS_BEFORE_COLLECTING = 400_000  # more than a model of ordinary length ever makes


def run() -> NoReturn:
    """Run the command line, and end the process."""
    # Collecting while SymPy and Numba are imported, and tearing them down, would take most of a second.
    gc.set_threshold(OBJECTS_BEFORE_COLLECTING, 2)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads spin while the imports run
    try:
        from mhdsl.cli.main import main
        from mhdsl.cli.streams import use_utf8

        use_utf8()
        status = main(sys.argv[1:])
    except KeyboardInterrupt:
        status = 130
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    os._exit(status)
