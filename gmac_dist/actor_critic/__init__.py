"""The actor-critic family as a job: its collector, its update rules and their rollouts."""
