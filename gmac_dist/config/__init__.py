"""Typed settings, their presets and their checks. Imports neither Torch nor Ray."""

from gmac_dist.config.resolve import Request
from gmac_dist.config.settings import Resources, RunSettings, Settings

__all__ = ["Request", "Resources", "RunSettings", "Settings"]
