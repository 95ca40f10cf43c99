"""The tables that the benchmarks print."""


def print_table(records: list[dict[str, str]]) -> None:
    """Prints Markdown that also lines up in a terminal. The keys are the headings."""
    widths = {
        key: max(len(key), *(len(record[key]) for record in records))
        for key in records[0]
    }
    header = {key: key for key in widths}
    rule = {key: "-" * (width - 1) + ":" for key, width in widths.items()}
    for record in (header, rule, *records):
        cells = (record[key].rjust(width) for key, width in widths.items())
        print("|", " | ".join(cells), "|")
    print()
