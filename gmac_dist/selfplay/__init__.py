"""Tree search and self-play on OpenSpiel's board games: AlphaGo Zero, and AlphaGo before it."""
