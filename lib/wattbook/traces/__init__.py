"""Readers of job logs and series, generators calibrated to them, and downloads."""
