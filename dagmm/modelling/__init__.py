"""Fitting that takes and returns whole models: `maximize` and `select`."""
