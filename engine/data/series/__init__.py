"""Puts a time series on even steps, and takes out its trend and seasons."""
