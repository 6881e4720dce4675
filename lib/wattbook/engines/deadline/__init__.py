"""The deadline engine: jobs admitted whole, on shared processors."""
