"""A sweep's journal, state and scheduling decisions. This package does not import Ray."""
