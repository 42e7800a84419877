"""A sweep's report: tables, plots and the HTML page."""
