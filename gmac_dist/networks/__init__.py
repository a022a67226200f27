"""The actor-critic: torsos, action heads, critics, the loss and saved policies."""
