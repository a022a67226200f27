"""Training, resuming and evaluating a run, and its folder: logs, checkpoints and the report."""
