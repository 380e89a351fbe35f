"""Experiments on a model while it trains, and what can be said of it in plain words."""
