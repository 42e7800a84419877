"""Registered models: promotion, validation, packaging, evaluation and prediction."""
