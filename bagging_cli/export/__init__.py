"""Export a model to ONNX or SQL. docs/export.md describes the result.

The path from typed columns to the decision is built once, as a graph that each writer translates:

graph      the nodes and their operations
features   the graph of each column's features
members    the graph of each member's outputs
decision   the graph of the vote, the calibration and the threshold
contract   the names, types and units of the inputs and outputs
limits     the errors for a model that cannot be exported
onnx/      the ONNX writer
sql/       the SQL writer
"""
