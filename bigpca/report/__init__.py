"""Pictures of a result: bounded summaries of its scores, figures, and the HTML page."""
