"""What one pass can compute. Each statistic folds runs of rows, and merges the results."""
