"""Print benchmark results as Markdown tables."""


def print_header(title, *column_names):
    """Print `title` as a section heading, followed by the header of a table."""
    print(f"\n### {title}\n")
    print_row(*column_names)
    print_row(*["---"] * len(column_names))


def print_row(*cells):
    """Print one table row and flush it, since the next row can take minutes."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
