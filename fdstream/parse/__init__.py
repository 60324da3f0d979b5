"""From users' values, rows and tables to checked numpy columns."""
