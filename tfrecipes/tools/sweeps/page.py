"""sweep.html: one file with no scripts, which needs nothing from anywhere else."""

import base64
import html
from collections.abc import Iterator, Mapping
from typing import Any

from tfrecipes.base.text import format_size, printable, redact
from tfrecipes.imaging import color, pillow
from tfrecipes.imaging.formats import Encoding, Pixels, format_of
from tfrecipes.tools.sweeps import table
from tfrecipes.tools.sweeps.compare import Row, measured
from tfrecipes.tools.sweeps.judge import COLUMNS
from tfrecipes.tools.sweeps.launch import Outcome
from tfrecipes.tools.sweeps.plot import plot, series_of, swatch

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
.ring { fill: none; stroke: var(--ink) } polyline { fill: none; stroke-width: 1.5 }
svg .label { font-size: 11px; stroke: var(--paper); stroke-width: 3px; paint-order: stroke }
.key { margin-right: 1.2em; display: inline-block }
.scroll { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-size: .9em }
th, td { padding: 4px 8px; text-align: right; white-space: nowrap;
  border-bottom: 1px solid var(--rule); font-variant-numeric: tabular-nums }
th:nth-child(-n+2), td:nth-child(-n+2), td[colspan] { text-align: left }
td:nth-child(2) { white-space: normal; overflow-wrap: normal }
td[colspan] { white-space: normal; color: var(--faint) } tr.front { background: var(--front) }
.crops { display: flex; flex-wrap: wrap; gap: 8px } figure { margin: 0; width: 142px }
figure img { width: 142px; image-rendering: pixelated; display: block }
.pairs { display: grid; gap: 12px 24px;
  grid-template-columns: repeat(auto-fill, minmax(min(100%, 440px), 1fr)) }
.pair { display: flex; gap: 8px } .pair figure { flex: 1; width: auto; min-width: 0 }
.pair img { width: 100%; max-height: 260px; object-fit: contain; object-position: left;
  image-rendering: auto }
pre { white-space: pre-wrap; margin: 0 0 .6em; padding: 6px 8px; background: var(--front) }
"""
_TYPICAL = 2  # images shown beside the worst


def sweep_page(report: dict[str, Any], outcomes: Mapping[str, Outcome]) -> str:
    rows = table.by_size(report["jobs"])
    rivals, chosen = measured(rows), report["recommended"]
    sample = f" They come from one sample of {rivals[0]['sample']} images." if rivals else ""
    by_metric = [*_scores(report, rivals), *_changed(report, rivals, outcomes)]
    by_pixels = [
        "<h2>Size, speed and pixels</h2>",
        _table([table.HEADINGS, *map(table.cells, rows)]),
        f'<p class="faint">{table.LEGEND} {_text(report["note"])}{sample}</p>',
        *_crops(rivals, outcomes),
    ]
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>tfrecipes sweep</title><style>{_STYLE}</style><h1>Size against quality</h1>",
        "<ul>" + "".join(f"<li>{_text(line)}</li>" for line in table.advice(report)) + "</ul>",
        f"<pre>{_text(chosen['command'])}</pre>" if chosen else "",
        *_plots(report, rivals),
        *(by_pixels + by_metric if report["metric"]["name"] in COLUMNS else by_metric + by_pixels),
        "<h2>Commands</h2>",
        *(
            f'<div class="faint">{_text(r["name"])}</div><pre>{_text(r["command"])}</pre>'
            for r in rows
        ),
    ]
    return "\n".join(parts) + "\n</html>\n"


def _text(text: str) -> str:
    return html.escape(printable(redact(text)))


def _plots(report: dict[str, Any], rows: list[Row]) -> Iterator[str]:
    chosen = (report["recommended"] or {}).get("name")
    titles = {"ssim": "mean SSIM", "psnr": "mean PSNR (dB)"}
    if (metric := report["metric"]["name"]) not in COLUMNS:
        titles = {"score": f"mean {metric} score", "ssim": titles["ssim"]}
    yield '<div class="plots">'
    yield from (plot(rows, key, title, chosen) for key, title in titles.items())
    yield "</div><p>"
    for number, name in enumerate(series_of(rows)):
        yield f'<span class="key">{swatch(number)} {_text(name)}</span>'
    ring = " The ring marks the recommended job." if chosen else ""
    yield f'</p><p class="faint">Filled dots are on the Pareto front.{ring}</p>'


def _scores(report: dict[str, Any], rows: list[Row]) -> Iterator[str]:
    if rows:
        yield f"<h2>Scores</h2>{_table(table.score_cells(report))}"
        yield f'<p class="faint">{_text(" ".join(table.score_legend(report)))}</p>'


def _table(rows: list[list[str]]) -> str:
    """A short row's last cell fills the rest. A star in the first cell marks the front."""
    lines = ["<tr>" + "".join(f"<th>{_text(heading)}</th>" for heading in rows[0]) + "</tr>"]
    for row in rows[1:]:
        *first, last = map(_text, row)
        first[1] = first[1].replace(",", ",<wbr>")  # a long name wraps between its settings
        span = len(rows[0]) - len(first)
        tail = f'<td colspan="{span}">{last}</td>' if span > 1 else f"<td>{last}</td>"
        opening = '<tr class="front">' if "*" in row[0] else "<tr>"
        lines.append(opening + "".join(f"<td>{cell}</td>" for cell in first) + tail + "</tr>")
    return '<div class="scroll"><table>' + "\n".join(lines) + "</table></div>"


def _changed(
    report: dict[str, Any], rows: list[Row], outcomes: Mapping[str, Outcome]
) -> Iterator[str]:
    if not any(outcomes[row["name"]].verdict.worst for row in rows):
        return
    roles = {min(rows, key=lambda row: row["score"]["mean"])["name"]: "the lowest-scoring job"}
    if chosen := report["recommended"]:
        roles[chosen["name"]] = "the recommended job"
    reference = "original" if report["metric"]["against_original"] else "before encoding"
    for name, role in reversed(roles.items()):
        yield f'<h2>Changed most in {role}</h2><div class="faint">{_text(name)}</div>'
        yield '<div class="pairs">'
        for image in outcomes[name].verdict.worst:
            titles = reference, f"stored: score {image.score + 0:.3g}"
            figures = "".join(map(_figure, image.pictures, titles, image.captions))
            yield f'<div><h3>{_text(image.name)}</h3><div class="pair">{figures}</div></div>'
        yield "</div>"


def _crops(rows: list[Row], outcomes: Mapping[str, Outcome]) -> Iterator[str]:
    if not rows:
        return
    by_job = {row["name"]: {m.place: m for m in outcomes[row["name"]].measurements} for row in rows}
    hardest = min(rows, key=lambda row: row["ssim"]["worst"])
    ranked = sorted(by_job[hardest["name"]].values(), key=lambda m: m.ssim)
    yield "<h2>Enlarged crops</h2>"
    for rank in sorted({len(ranked) * n // (_TYPICAL + 1) for n in range(_TYPICAL + 1)}):
        kind = "A typical image" if rank else "The worst image"
        yield f'<h3>{kind}: {_text(ranked[rank].name)}</h3><div class="crops">'
        references = set()
        for row in sorted(rows, key=lambda row: (-row["mean_pixels"], -row["bytes"])):
            if (own := by_job[row["name"]].get(ranked[rank].place)) is None:
                continue
            if own.size not in references:
                references.add(own.size)
                size = f"{own.size[1]}×{own.size[0]}"
                yield _figure(_png(own.reference_crop), "before encoding", size)
            figures = f"{format_size(row['bytes'])}, SSIM {own.ssim:.3f}"
            yield _figure(_png(own.crop), row["name"].replace(",", ", "), figures)
        yield "</div>"


def _png(pixels: Pixels) -> bytes:
    return pillow.encode(color.viewable(pixels), Encoding("png", png_level=6))


def _figure(image: bytes, title: str, detail: str) -> str:
    source = f"data:image/{format_of(image)};base64,{base64.b64encode(image).decode()}"
    caption = f"<figcaption>{_text(title)}<br>{_text(detail)}</figcaption>"
    return f'<figure><img alt="{_text(title)}" src="{source}">{caption}</figure>'
