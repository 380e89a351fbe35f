"""Writes the user's files safely."""
