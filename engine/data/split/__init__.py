"""Splits rows into train, validation and test, without leakage between them."""
