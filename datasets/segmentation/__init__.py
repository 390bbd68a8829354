"""Masks: decoding them, their classes, and the checks before a run."""
