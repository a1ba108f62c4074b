"""Read and write Parquet. docs/reading.md states the rules.

file     read one partition: its stored columns, its pandas range index and its keys
table    present one or more partitions as a `Table`, with one type for each column
sink     write record batches as row groups
"""
