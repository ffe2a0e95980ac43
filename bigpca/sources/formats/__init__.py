"""One module for each format, with a `load(data, reading)` that returns its source."""
