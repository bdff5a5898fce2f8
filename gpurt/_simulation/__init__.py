"""Simulated machines: one more backend, built from a report."""
