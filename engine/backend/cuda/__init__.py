"""CUDA graphs, and a check that a step can be captured as one."""
