"""The command-line interface: each command parses options, runs a workflow and prints results."""
