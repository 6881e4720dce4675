"""The compiled kernels that turn a workload into a schedule, and the policies that steer them."""
