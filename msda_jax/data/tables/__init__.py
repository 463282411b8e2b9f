"""Text tables, workbooks and data frames."""
