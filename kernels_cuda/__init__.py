"""Numba kernels for NVIDIA GPUs. Internal."""
