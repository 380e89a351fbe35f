"""Turns parsed columns into features, and back. Every encoder is fitted on the training rows alone."""
