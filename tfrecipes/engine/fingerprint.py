"""Tells whether two runs are the same job, so that one may reuse what the other wrote."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from tfrecipes.engine.settings import NO_EFFECT_ON_BYTES, Settings
from tfrecipes.model.images.encoder import unused_settings

# Raise it when the same settings begin to give other bytes. The package's version has no say, so
# that an upgrade costs no rebuild.
REVISION = 1


def affecting_bytes(settings: Settings, config: Mapping[str, Any]) -> dict[str, Any]:
    unused = {*NO_EFFECT_ON_BYTES, *unused_settings(settings.format)}
    return {key: value for key, value in config.items() if key not in unused}


def fingerprint(*parts: object) -> str:
    text = json.dumps([REVISION, *parts], sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:32]
