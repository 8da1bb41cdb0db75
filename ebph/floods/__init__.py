"""Flood detection: limits, baselines, and the attacks that the kernel finds."""
