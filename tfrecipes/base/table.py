from collections.abc import Container, Sequence

from tfrecipes.base.text import printable


def table(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """Plain aligned columns. Those numbered in `right` are set flush right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if column in right else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]
