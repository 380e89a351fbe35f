"""Forecasters that fit each series by itself: linear_dynamical_system.py, and auto_forecast.py, which averages several.

They are measured as the nets are, by sequence/forecasting.py.
"""
