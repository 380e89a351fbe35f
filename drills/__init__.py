"""Fault tests: what a run promises, tried against real kills, full disks and spoilt files. `python -m drills`."""
