"""Convert the cells of a table to numeric arrays. docs/reading.md states the rules.

raw_columns, training           read complete columns, and infer a schema from them
roles                           assign each column its use, from the options
target, unlabeled, design       read the target and the columns of the sampling design
prescan, survey                 count and check all rows, for workflows that never load the table
column_tasks, bin_counting      process many columns at once, in blocks and on threads
schema, dataset, profiles       define the results: types, arrays, and summaries for drift checks
transform, diagnostics          encode new rows with a schema
fast_path                       encode a few in-memory rows with a schema
structure/                      detect the duplicates, groups and time order that validation needs
columns/                        define a `Column` subclass and an encoder for each column type
"""
