"""The Task for tables: classification and regression on rows of typed columns."""
