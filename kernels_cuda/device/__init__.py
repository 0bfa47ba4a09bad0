"""What kernels do on the GPU: single instructions, pixels, and steps that operators share."""
