"""Grids of runs, in memory or from a study file."""
