"""An exporter writes the samples of records as files, in the form that some other tool reads."""

from dataclasses import dataclass
from typing import ClassVar

from tfrecipes.contracts.members import Members


@dataclass(frozen=True)
class ExporterMembers(Members):
    required: ClassVar = ()
