"""Benchmarks of speed, memory and quality. docs/performance.md says how to run them."""
