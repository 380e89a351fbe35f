"""Timings and quality measurements. `python -m benchmarks` runs the benchmarks."""
