"""Studies made of many runs: comparing settings, scaling workers, and their reports."""
