"""Generators of small seeded synthetic datasets."""

DEMOS = {"demo-features": "features", "demo-frames": "frames"}
"""The submodule that generates each dataset. It has `DESCRIPTION` and `videos()`."""
