"""Numba kernels for the CPU, and the machinery that compiles, launches and replays them."""
