"""One module for each operator: its settings, and its public function."""
