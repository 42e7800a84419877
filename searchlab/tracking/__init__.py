"""The MLflow mirror of a sweep's journal."""
