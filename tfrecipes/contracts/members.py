"""The members that a plugin may leave out, looked up once."""

from dataclasses import dataclass, fields
from typing import ClassVar, Self


@dataclass(frozen=True)
class Members:
    """Each field is an optional member, and its default is what the absence means."""

    required: ClassVar[tuple[str, ...]] = ()

    # Distributions whose versions have a say in the bytes that the plugin gives.
    libraries: tuple[str, ...] = ()

    @classmethod
    def of(cls, plugin: object) -> Self:
        """Of an instance or, for what must be known before the settings are, of its class."""
        names = (field.name for field in fields(cls))
        return cls(**{name: getattr(plugin, name) for name in names if hasattr(plugin, name)})
