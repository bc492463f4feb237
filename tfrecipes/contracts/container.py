from dataclasses import dataclass

from tfrecipes.contracts.members import Members


@dataclass(frozen=True)
class ContainerMembers(Members):
    pass
