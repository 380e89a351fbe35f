"""What the processor that kernels are compiled for can do."""

from llvmlite import binding
from numba import config

_FEATURES = (
    config.CPU_FEATURES if config.CPU_FEATURES is not None else binding.get_host_cpu_features().flatten()
).split(",")
NAME: str = binding.get_host_cpu_name()
HAS_AVX512 = "+avx512f" in _FEATURES
HAS_BFLOAT16 = "+avx512bf16" in _FEATURES
IS_AMD = "+sse4a" in _FEATURES
"""No other maker has these instructions."""
