"""Table readers and writers that exchange Arrow batches, and atomic file output."""
