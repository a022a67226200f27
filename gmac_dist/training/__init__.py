"""Workers, the learner and what passes between them. Nothing here knows of Ray."""
