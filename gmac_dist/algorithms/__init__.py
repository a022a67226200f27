"""The policy-gradient algorithms, one to a file, and the rollout and update that they share."""
