"""Running kernels: the driver, plans and launches."""
