"""Typed settings, their presets and their checks. Imports neither Torch nor Ray."""

from gmac_dist.config.resolve import Request
from gmac_dist.config.selfplay import GameRequest, GameSettings
from gmac_dist.config.settings import Resources, Settings

AnySettings = Settings | GameSettings

__all__ = ["AnySettings", "GameRequest", "GameSettings", "Request", "Resources", "Settings"]
