"""Update rules: how a batch of chunks changes the actor-critic."""
