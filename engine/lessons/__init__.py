"""Lessons: scripts in presets, the player that the app and the tests share, and the course that lists them."""
