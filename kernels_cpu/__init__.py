"""Numba kernels for the CPU, and the SIMD layer that they are written in. Internal."""
