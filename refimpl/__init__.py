"""Each operator in plain NumPy and SciPy: the oracle for the kernels, and the place to learn it.

Functions take one image of shape (height, width, channels) and compute in float64. The step that
chooses a bin is discontinuous, so it alone is done in float32, exactly as the kernels do it.
"""
