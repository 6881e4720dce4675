"""The mechanics that turn a workload into a schedule, and the compiling of policies."""
