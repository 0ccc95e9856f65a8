"""Predictions for new rows: what they keep from the fit, and how they are conditioned on it."""
