"""Runs and drives routers on this machine, for tests and benchmarks."""
