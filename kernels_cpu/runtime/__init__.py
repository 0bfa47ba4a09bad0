"""Running a kernel: its plan, its tiles and its threads."""
