"""One folder for each operator, whose `__init__` has its schedule and its `run`."""
