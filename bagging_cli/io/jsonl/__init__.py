"""Read and write JSON Lines: one object for each row, whose keys are the column names."""
