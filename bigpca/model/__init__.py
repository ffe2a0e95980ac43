"""The fitted model, and what it does to rows."""
