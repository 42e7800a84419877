"""Text tables: `reader` parses a file into a `Table`, and `cells` interprets its titles and values."""
