"""What runs every method: learner, workers, schedules and optimiser. It knows nothing of Ray."""
