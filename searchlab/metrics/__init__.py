"""Scores of predicted phase sequences."""
