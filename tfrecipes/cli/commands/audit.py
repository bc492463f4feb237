import json
from pathlib import Path

from tfrecipes.base.errors import ConfigError
from tfrecipes.cli import common, terminal
from tfrecipes.cli.progress import Progress
from tfrecipes.tools.audit.run import audit

_PURPOSE = (
    "Find duplicates, leaks between splits, conflicting labels, missing classes, and blank or tiny "
    "images, in records or in any input. Exits with 1 if a picture lies in several splits, or a "
    "sample cannot be read."
)


def main(arguments: list[str]) -> int:
    parser = common.parser_for("audit", _PURPOSE)
    parser.add_argument("-o", "--output", type=Path, metavar="HTML", help="a page with pictures")
    parser.add_argument("--json", action="store_true", help="print every finding, as JSON")
    flags, source, settings = common.parse(parser, arguments)
    page: Path | None = flags.output
    if page and page.suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"{page}: the page's name must end in .html")
    job = common.job_for(source, ["reader=auto", *settings])
    found = audit(job, source, Progress(), settings, pictures=page is not None)
    terminal.show([json.dumps(found.as_json())] if flags.json else str(found).split("\n"))
    if page:
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(found.as_page(), "utf-8")
        terminal.tell(f"wrote {page}")
    return 0 if found.ok else 1
