"""The app's tools for trying a model while it trains, and for diagnosing, comparing and repeating runs."""
