"""Boltzmann machines: stochastic Hopfield nets with hidden units."""
