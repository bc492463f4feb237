"""sweep.html: one file with no scripts, which needs nothing from anywhere else."""

import base64
import html
from collections.abc import Iterator, Mapping
from typing import Any

from tfrecipes.base.text import format_size, printable, redact
from tfrecipes.tools.sweeps.compare import Row, measured
from tfrecipes.tools.sweeps.measure import Measurement
from tfrecipes.tools.sweeps.plot import COLOURS, plot, series_of
from tfrecipes.tools.sweeps.table import HEADINGS, LEGEND, advice, cells

_STYLE = """
:root { --paper: #fff; --ink: #1c1e21; --faint: #667; --rule: #dde; --front: #eef6ff }
@media (prefers-color-scheme: dark) {
  :root { --paper: #16181c; --ink: #e8e8ea; --faint: #9aa; --rule: #334; --front: #1b2838 }
}
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 1080px; margin: 0 auto; padding: 16px; overflow-wrap: anywhere }
h1 { font-size: 1.5em; margin: 0 } h2 { font-size: 1.15em; margin: 1.4em 0 .4em }
h3 { font-size: 1em; margin: 1em 0 .3em } ul { padding-left: 1.2em }
.faint, figcaption { color: var(--faint); font-size: .88em }
.plots { display: flex; flex-wrap: wrap; gap: 8px 24px }
.plots svg { flex: 1 1 320px; min-width: 0 }
svg text { font-size: 12px; fill: var(--faint) } .grid { stroke: var(--rule) }
.key { margin-right: 1.2em; display: inline-block }
.scroll { overflow-x: auto } table { border-collapse: collapse; width: 100% }
th, td { padding: 4px 8px; text-align: right; white-space: nowrap;
  border-bottom: 1px solid var(--rule); font-variant-numeric: tabular-nums }
th:nth-child(2), td:nth-child(2), td[colspan] { text-align: left }
td[colspan] { white-space: normal; color: var(--faint) } tr.front { background: var(--front) }
.crops { display: flex; flex-wrap: wrap; gap: 8px } figure { margin: 0; width: 142px }
figure img { width: 142px; image-rendering: pixelated; display: block }
pre { white-space: pre-wrap; margin: 0 0 .6em; padding: 6px 8px; background: var(--front) }
"""
_TYPICAL = 2  # images shown beside the worst


def sweep_page(report: dict[str, Any], samples: Mapping[str, list[Measurement]]) -> str:
    rows = sorted(report["jobs"], key=lambda row: row.get("bytes", float("inf")))
    rivals = measured(rows)
    keys = "".join(
        f'<span class="key"><b style="color:{COLOURS[n % len(COLOURS)]}">●</b> {_text(name)}</span>'
        for n, name in enumerate(series_of(rivals))
    )
    sample = f" They come from one sample of {rivals[0]['sample']} images." if rivals else ""
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>tfrecipes sweep</title><style>{_STYLE}</style><h1>Size against quality</h1>",
        "<ul>" + "".join(f"<li>{_text(line)}</li>" for line in advice(report)) + "</ul>",
        f'<div class="plots">{plot(rivals, "ssim")}{plot(rivals, "psnr")}</div><p>{keys}</p>',
        f'<div class="scroll"><table><tr>{"".join(f"<th>{h}</th>" for h in HEADINGS)}</tr>',
        *map(_table_row, rows),
        f'</table></div><p class="faint">{LEGEND} {_text(report["note"])}{sample}</p>',
        *_crops(rivals, samples),
        "<h2>Commands</h2>",
        *(
            f'<div class="faint">{_text(r["name"])}</div><pre>{_text(r["command"])}</pre>'
            for r in rows
        ),
    ]
    return "\n".join(parts) + "\n</html>\n"


def _text(text: str) -> str:
    return html.escape(printable(redact(text)))


def _table_row(row: Row) -> str:
    *first, last = map(_text, cells(row))
    span = len(HEADINGS) - len(first)
    tail = f'<td colspan="{span}">{last}</td>' if span > 1 else f"<td>{last}</td>"
    opening = '<tr class="front">' if row.get("pareto") else "<tr>"
    return opening + "".join(f"<td>{cell}</td>" for cell in first) + tail + "</tr>"


def _crops(rows: list[Row], samples: Mapping[str, list[Measurement]]) -> Iterator[str]:
    if not rows:
        return
    by_job = {row["name"]: {m.place: m for m in samples[row["name"]]} for row in rows}
    hardest = min(rows, key=lambda row: row["ssim"]["worst"])
    ranked = sorted(samples[hardest["name"]], key=lambda m: m.ssim)
    typical = [ranked[len(ranked) * (n + 1) // (_TYPICAL + 1)] for n in range(_TYPICAL)]
    yield "<h2>Enlarged crops</h2>"
    for image in dict.fromkeys([ranked[0], *typical]):
        kind = "The worst image" if image is ranked[0] else "A typical image"
        yield f'<h3>{kind}: {_text(image.name)}</h3><div class="crops">'
        references = set()
        for row in sorted(rows, key=lambda row: (-row["mean_pixels"], -row["bytes"])):
            if (own := by_job[row["name"]].get(image.place)) is None:
                continue
            if own.size not in references:
                references.add(own.size)
                yield _figure(own.reference_crop, "before encoding", f"{own.size[1]}×{own.size[0]}")
            figures = f"{format_size(row['bytes'])}, SSIM {own.ssim:.3f}"
            yield _figure(own.crop, row["name"].replace(",", ", "), figures)
        yield "</div>"


def _figure(png: bytes, title: str, detail: str) -> str:
    source = "data:image/png;base64," + base64.b64encode(png).decode()
    caption = f"<figcaption>{_text(title)}<br>{_text(detail)}</figcaption>"
    return f'<figure><img alt="{_text(title)}" src="{source}">{caption}</figure>'
