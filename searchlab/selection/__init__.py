"""Model selection: retraining the top configurations on new seeds, and the statistics that compare them."""
