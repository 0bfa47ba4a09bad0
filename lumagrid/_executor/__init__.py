"""What is the same for all operators: arrays in and out, `out=`, batches, Dask and faults."""
