"""The critics. `config.registry` gives each its name."""
