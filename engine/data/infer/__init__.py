"""Infers what each column is: its role, how it is parsed, and which of its values are missing or outliers."""
