"""The driver: checks a request, runs it on a backend, and alone writes the run folder."""
