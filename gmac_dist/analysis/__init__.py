"""Questions about runs and machines: compare, scale, inspect, doctor and the paper's studies."""
