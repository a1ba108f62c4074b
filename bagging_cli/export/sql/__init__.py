"""Write a graph as one SELECT statement.

expression   a scalar SQL expression, and its operands
translation  convert each node of a graph to one expression for each of its columns
trees        convert trees to CASE expressions
text         convert lookups of strings to CASE expressions
query        arrange the expressions in a sequence of subqueries
dialect      the interface to the syntax and limits of an engine: `duckdb`, `postgres` or `sqlite`
"""
