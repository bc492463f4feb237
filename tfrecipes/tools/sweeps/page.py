"""Builds sweep.html: one self-contained file with no scripts."""

from collections.abc import Iterator, Mapping

from tfrecipes.base.text import format_size
from tfrecipes.imaging import color, pillow
from tfrecipes.imaging.formats import Encoding, Pixels
from tfrecipes.tools import markup
from tfrecipes.tools.markup import element, text
from tfrecipes.tools.sweeps import table
from tfrecipes.tools.sweeps.compare import JobRow, Report, scored_rows
from tfrecipes.tools.sweeps.jobs import JobOutcome
from tfrecipes.tools.sweeps.measure import PIXEL_METRICS
from tfrecipes.tools.sweeps.plot import group_into_series, plot, swatch

_STYLE = """
.tfr .plots { display: flex; flex-wrap: wrap; gap: 8px 24px }
.tfr .plots svg { flex: 1 1 320px; min-width: 0 }
.tfr svg text { font-size: 12px; fill: #888 } .tfr .grid { stroke: #8884 }
.tfr .ring { fill: none; stroke: currentColor } .tfr polyline { fill: none; stroke-width: 1.5 }
.tfr svg .label { font-size: 11px; stroke: Canvas; stroke-width: 3px; paint-order: stroke }
.tfr .key { margin-right: 1.2em; display: inline-block }
.tfr .scroll { max-height: none } .tfr table { width: 100%; font-size: .9em }
.tfr td:first-child { min-width: 0 } .tfr th, .tfr td { overflow-wrap: normal }
.tfr .groups img { image-rendering: pixelated }
.tfr .pairs { display: grid; gap: 12px 24px;
  grid-template-columns: repeat(auto-fill, minmax(min(100%, 440px), 1fr)) }
.tfr .pair { display: flex; gap: 8px } .tfr .pair figure { flex: 1; width: auto; min-width: 0 }
.tfr .pair img { width: 100%; height: auto; max-height: 260px; object-position: left;
  background: none }
"""
_TYPICAL_IMAGES = 2  # shown beside the worst


def sweep_page(report: Report, outcomes: Mapping[str, JobOutcome]) -> str:
    """Return the page for a report, with images from the outcomes of its jobs."""
    rows = table.by_size(report["jobs"])
    scored, recommended = scored_rows(rows), report["recommended"]
    sample = f" They come from one sample of {scored[0]['sample']} images." if scored else ""
    by_metric = [*_score_section(report, scored), *_worst_images(report, scored, outcomes)]
    by_pixels = [
        "<h2>Size, speed and pixels</h2>",
        _job_table([table.HEADINGS, *map(table.job_cells, rows)], rows),
        element("p", f"{table.LEGEND} {report['note']}{sample}", "faint"),
        *_crops(scored, outcomes),
    ]
    is_pixel_metric = report["metric"]["name"] in PIXEL_METRICS
    parts = [
        "<h1>Size against quality</h1>",
        markup.bullets(table.advice(report)),
        element("pre", recommended["command"]) if recommended else "",
        *_plots(report, scored),
        *(by_pixels + by_metric if is_pixel_metric else by_metric + by_pixels),
        "<h2>Commands</h2>",
        *(element("div", row["name"], "faint") + element("pre", row["command"]) for row in rows),
    ]
    return markup.page("tfrecipes sweep", markup.fragment(parts, _STYLE))


def _plots(report: Report, rows: list[JobRow]) -> Iterator[str]:
    """Yield two plots of size against quality, and their legend."""
    recommended = (report["recommended"] or {}).get("name")
    titles = {"ssim": "mean SSIM", "psnr": "mean PSNR (dB)"}
    if (metric := report["metric"]["name"]) not in PIXEL_METRICS:
        titles = {"score": f"mean {metric} score", "ssim": titles["ssim"]}
    yield '<div class="plots">'
    yield from (plot(rows, key, title, recommended) for key, title in titles.items())
    yield "</div><p>"
    for number, name in enumerate(group_into_series(rows)):
        yield f'<span class="key">{swatch(number)} {text(name)}</span>'
    ring = " The ring marks the recommended job." if recommended else ""
    yield "</p>" + element("p", f"Filled dots are on the Pareto front.{ring}", "faint")


def _score_section(report: Report, rows: list[JobRow]) -> Iterator[str]:
    """Yield the table of the chosen metric's scores, and its legend."""
    if rows:
        yield "<h2>Scores</h2>" + _job_table(table.score_cells(report), table.by_size(rows))
        yield element("p", " ".join(table.score_legend(report)), "faint")


def _job_table(cells: list[list[str]], jobs: list[JobRow]) -> str:
    """Return a table of headings and a line for each job. The Pareto front is highlighted."""
    front = [number for number, job in enumerate(jobs, 1) if job.get("pareto")]
    cells = [[mark, _with_break_points(name), *figures] for mark, name, *figures in cells]
    return markup.table(cells, right=range(2, len(cells[0])), highlight=front)


def _worst_images(
    report: Report, rows: list[JobRow], outcomes: Mapping[str, JobOutcome]
) -> Iterator[str]:
    """Yield the lowest-scoring images of the recommended job, and of the lowest-scoring job."""
    if not any(outcomes[row["name"]].scores.worst for row in rows):
        return
    roles = {min(rows, key=lambda row: row["score"]["mean"])["name"]: "the lowest-scoring job"}
    if recommended := report["recommended"]:
        roles[recommended["name"]] = "the recommended job"
    reference = "original" if report["metric"]["against_original"] else "before encoding"
    for name, role in reversed(roles.items()):
        yield element("h2", f"Changed most in {role}") + element("div", name, "faint")
        yield '<div class="pairs">'
        for image in outcomes[name].scores.worst:
            titles = reference, f"stored: score {image.score:z.3g}"
            figures = "".join(map(_figure, image.thumbnails, titles, image.captions))
            yield f'<div>{element("h3", image.name)}<div class="pair">{figures}</div></div>'
        yield "</div>"


def _crops(rows: list[JobRow], outcomes: Mapping[str, JobOutcome]) -> Iterator[str]:
    """Yield every job's enlarged crop of the worst image, and of a few typical ones."""
    if not rows:
        return
    by_job = {r["name"]: {m.sample_id: m for m in outcomes[r["name"]].measurements} for r in rows}
    hardest = min(rows, key=lambda row: row["ssim"]["worst"])
    worst_first = sorted(by_job[hardest["name"]].values(), key=lambda m: m.ssim)
    count = _TYPICAL_IMAGES + 1
    yield "<h2>Enlarged crops</h2>"
    for position in sorted({len(worst_first) * n // count for n in range(count)}):
        image, kind = worst_first[position], "A typical image" if position else "The worst image"
        yield element("h3", f"{kind}: {image.name}") + '<div class="groups">'
        sizes_shown = set()
        for row in sorted(rows, key=lambda row: (-row["mean_pixels"], -row["bytes"])):
            if (measurement := by_job[row["name"]].get(image.sample_id)) is None:
                continue
            if measurement.size not in sizes_shown:
                sizes_shown.add(measurement.size)
                size = f"{measurement.size[1]}×{measurement.size[0]}"
                yield _figure(_png(measurement.reference_crop), "before encoding", size)
            detail = f"{format_size(row['bytes'])}, SSIM {measurement.ssim:.3f}"
            yield _figure(_png(measurement.crop), _with_break_points(row["name"]), detail)
        yield "</div>"


def _with_break_points(job_name: str) -> str:
    return job_name.replace(",", ", ")


def _png(pixels: Pixels) -> bytes:
    return pillow.encode(color.viewable(pixels), Encoding("png", png_level=6))


def _figure(image: bytes, title: str, detail: str) -> str:
    return markup.figure(image, [text(title), text(detail)], alt=title)
