"""Queries that go past the data: forecasts, samples, residuals and streams."""
