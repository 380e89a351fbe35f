"""Nets that learn a vector for each word by predicting the next."""
