"""The only code that knows of Ray: starting or joining it, placement, and the worker pool."""
