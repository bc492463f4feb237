"""JSON from users' files, which may be nested deeper than Python's stack."""

import json
from typing import Any

from tfrecipes.base.errors import DataError


def load_json(text: str, where: str, **options: Any) -> Any:
    try:
        return json.loads(text, **options)
    except RecursionError:
        raise DataError(f"{where}: its JSON is nested too deeply", "check the file") from None
    except ValueError as error:
        raise DataError(f"{where}: not valid JSON: {error}") from error
