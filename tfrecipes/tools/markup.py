"""HTML for results that show in a notebook, or make a page that needs nothing from elsewhere."""

import html
from collections.abc import Container, Sequence

from tfrecipes.base.text import printable, redact

# Every rule stays inside the result's own element, and takes its colours from around it.
_STYLE = """
.tfr { font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere; text-align: left }
.tfr h1 { font-size: 1.4em; margin: 0 } .tfr h2 { font-size: 1.15em; margin: 1.3em 0 .4em }
.tfr p, .tfr ul { margin: .4em 0 } .tfr .faint { opacity: .7 }
.tfr .groups, .tfr .group { display: flex; flex-wrap: wrap; gap: 8px }
.tfr .group { padding: 8px; border: 1px solid #8886; border-radius: 6px;
  align-content: start }
.tfr .group p { width: 0; min-width: 100%; margin: 0; font-size: 13px }
.tfr figure { margin: 0; width: 128px; font-size: 12px; line-height: 1.3 }
.tfr figure img { display: block; width: 128px; height: 128px; object-fit: contain;
  background: #8883; margin: 0 0 4px }
.tfr figcaption span { display: block }
.tfr .scroll { overflow: auto; max-height: 32em } .tfr table { border-collapse: collapse }
.tfr th, .tfr td { padding: 3px 10px; border-bottom: 1px solid #8884; text-align: left }
.tfr td:first-child { min-width: 8em }
.tfr .number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.tfr pre { white-space: pre-wrap; margin: 0 0 .8em; padding: 6px 8px; background: #8882 }
"""


def text(value: object) -> str:
    return html.escape(printable(redact(str(value))))


def table(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> str:
    """The first row holds the headings."""

    def line(cells: Sequence[str], tag: str) -> str:
        kinds = (' class="number"' * (column in right) for column in range(len(cells)))
        return "".join(f"<{tag}{k}>{text(c)}</{tag}>" for k, c in zip(kinds, cells, strict=True))

    lines = (f"<tr>{line(row, 'td' if number else 'th')}</tr>" for number, row in enumerate(rows))
    return f'<div class="scroll"><table>{"".join(lines)}</table></div>'


def fragment(parts: Sequence[str]) -> str:
    return "\n".join([f'<div class="tfr"><style>{_STYLE}</style>', *parts, "</div>"])


def page(title: str, body: str) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta name="color-scheme" content="light dark"><title>{text(title)}</title>'
        f'<body style="max-width: 1200px; margin: 0 auto; padding: 16px">\n{body}</body></html>\n'
    )
