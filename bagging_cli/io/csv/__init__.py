"""Read and write CSV. docs/reading.md states the rules.

dialect, tokenizer, file   detect the header, the delimiter and the record boundaries of one file
rewriting                  convert whitespace delimiters and other quoting styles to standard CSV
header_footer              detect extra header rows and footer lines
totals, stray_quotes       detect records that are well-formed but are not data rows
cells, batch, table        present one or more files as a `Table`
joining, sink              write cells as CSV
"""
