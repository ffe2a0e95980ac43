"""Files and objects, local or behind a URL."""
