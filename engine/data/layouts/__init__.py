"""One module for each `Needs.layout`, with `prepare(settings, needs, dtype, sources, stored) -> Dataset`."""
