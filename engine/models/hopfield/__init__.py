"""Hopfield nets: memories as the minima of an energy."""
