"""What the Parquet, CSV and DataFrame formats are built from."""
