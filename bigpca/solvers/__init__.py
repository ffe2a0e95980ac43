"""Ways to find the components. A solver sees an engine and settings, and returns a spectrum."""
