"""Declaring kernels, compiling them, and keeping their machine code."""
