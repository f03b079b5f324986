"""Runs the real binary with virtual devices."""
