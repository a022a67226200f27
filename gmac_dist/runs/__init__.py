"""The run folder and what is shown of it: logs, checkpoints, progress and the report."""
