"""Schedules, which decide how the parallel loops of a program run."""
