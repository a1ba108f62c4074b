"""Write bootstrap samples of a CSV file with polars, which reads every column as text.

Usage: DATA OUTPUT_DIRECTORY BAG_COUNT
"""

import sys

import polars as pl


def write_bags(data_path, output_directory, bag_count):
    frame = pl.read_csv(data_path, infer_schema=False)
    for bag_index in range(int(bag_count)):
        output_path = f"{output_directory}/{bag_index}.csv"
        frame.sample(len(frame), with_replacement=True, seed=bag_index).write_csv(output_path)


if __name__ == "__main__":
    write_bags(*sys.argv[1:])
