"""Timings and quality measurements. `python -m benchmarks` runs the benchmarks."""

import os

# Some machines set these, which holds OpenBLAS, and so NumPy and scikit-learn, to an older processor's code.
# They go before anything can import NumPy, and every process that a benchmark starts inherits their absence.
for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_name, None)
