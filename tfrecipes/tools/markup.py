"""Builds the HTML of every report, for a notebook or as a self-contained page.

Functions escape the values that they are given, unless an argument is said to be HTML.
"""

import base64
import html
from collections.abc import Container, Iterable, Sequence

from tfrecipes.base.text import printable, redact
from tfrecipes.imaging.formats import format_of

# Every rule stays inside the result's own element, and takes its colours from around it.
_STYLE = """
.tfr { font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere; text-align: left }
.tfr h1 { font-size: 1.4em; margin: 0 } .tfr h2 { font-size: 1.15em; margin: 1.3em 0 .4em }
.tfr h3 { font-size: 1em; margin: 1em 0 .3em }
.tfr p, .tfr ul { margin: .4em 0 } .tfr .faint { opacity: .7 }
.tfr .groups, .tfr .group { display: flex; flex-wrap: wrap; gap: 8px }
.tfr .group { padding: 8px; border: 1px solid #8886; border-radius: 6px;
  align-content: start }
.tfr .group p { width: 0; min-width: 100%; margin: 0; font-size: 13px }
.tfr figure { margin: 0; width: 128px; font-size: 12px; line-height: 1.3 }
.tfr figure img { display: block; width: 128px; height: 128px; object-fit: contain;
  background: #8883; margin: 0 0 4px }
.tfr figcaption > span { display: block }
.tfr .scroll { overflow: auto; max-height: 32em } .tfr table { border-collapse: collapse }
.tfr th, .tfr td { padding: 3px 10px; border-bottom: 1px solid #8884; text-align: left }
.tfr td:first-child { min-width: 8em } .tfr .highlight { background: #48f2 }
.tfr .number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.tfr pre { white-space: pre-wrap; margin: 0 0 .8em; padding: 6px 8px; background: #8882 }
"""


def text(value: object) -> str:
    """Return a value as HTML text, with credentials and control characters made harmless."""
    return html.escape(printable(redact(str(value))))


def element(tag: str, value: object, css_class: str = "") -> str:
    """Return an element that holds a value as text."""
    attribute = f' class="{css_class}"' if css_class else ""
    return f"<{tag}{attribute}>{text(value)}</{tag}>"


def bullets(lines: Iterable[str]) -> str:
    """Return a list with one item for each line."""
    return f"<ul>{''.join(element('li', line) for line in lines)}</ul>"


def table(
    rows: Sequence[Sequence[str]], right: Container[int] = (), highlight: Container[int] = ()
) -> str:
    """Return a table whose first row holds the headings. A short row's last cell fills the rest.

    `right` has the numbers of the columns to align right, and `highlight` those of rows to mark.
    """
    lines = []
    for number, row in enumerate(rows):
        tag, missing = "td" if number else "th", len(rows[0]) - len(row)
        cells = [element(tag, cell, "number" if n in right else "") for n, cell in enumerate(row)]
        if missing > 0:
            cells[-1] = f'<td colspan="{missing + 1}">{text(row[-1])}</td>'
        start = '<tr class="highlight">' if number in highlight else "<tr>"
        lines.append(f"{start}{''.join(cells)}</tr>")
    return f'<div class="scroll"><table>{"".join(lines)}</table></div>'


def figure(image: bytes, caption_html: Iterable[str], alt: str = "") -> str:
    """Return an embedded image above the lines of its caption. Empty bytes give no image."""
    source = f"data:image/{format_of(image)};base64,{base64.b64encode(image).decode()}"
    img = f'<img alt="{text(alt)}" src="{source}">' if image else ""
    caption = "".join(f"<span>{line}</span>" for line in caption_html)
    return f"<figure>{img}<figcaption>{caption}</figcaption></figure>"


def fragment(parts: Iterable[str], style: str = "") -> str:
    """Join pieces of HTML in one styled element. `style` adds CSS rules, scoped to `.tfr`."""
    return "\n".join([f'<div class="tfr"><style>{_STYLE}{style}</style>', *parts, "</div>"])


def page(title: str, body: str) -> str:
    """Return a complete document around the HTML `body`."""
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta name="color-scheme" content="light dark"><title>{text(title)}</title>'
        f'<body style="max-width: 1200px; margin: 0 auto; padding: 16px">\n{body}</body></html>\n'
    )
