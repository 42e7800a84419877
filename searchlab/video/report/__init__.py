"""Report sections for video models."""
