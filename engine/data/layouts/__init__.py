"""One module for each value of `Needs.layout`.

Each has `prepare(settings, needs, dtype, sources, stored) -> Dataset`, and `CODING`, its subclass of `Coding`.
"""
