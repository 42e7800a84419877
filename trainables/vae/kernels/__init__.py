"""Tuned implementations of the VAE's two most expensive parts. Tests compare them with stock layers."""
