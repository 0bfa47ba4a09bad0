"""What kernels do to rows of pixels: converting, borders, and steps that operators share."""
