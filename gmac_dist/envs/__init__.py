"""One batched interface to Atari and to any Gymnasium environment."""
