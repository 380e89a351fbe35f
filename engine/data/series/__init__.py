"""Resamples a time series to its frequency, and makes it stationary."""
