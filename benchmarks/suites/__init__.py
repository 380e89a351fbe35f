"""A module for each family or interface, holding its benchmarks."""
