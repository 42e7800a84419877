"""The report sections that apply to every task."""
