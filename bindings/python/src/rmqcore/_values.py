"""The types that an option's value may have."""

import enum
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _abi as abi

if sys.version_info >= (3, 11):
    from typing import Unpack as Unpack
elif TYPE_CHECKING:
    # Type checkers bring their own copy, so this is no dependency.
    from typing_extensions import Unpack as Unpack
else:

    class Unpack:
        def __class_getitem__(cls, keywords: type) -> Any:
            return Any


Path: TypeAlias = str | os.PathLike[str]
Value: TypeAlias = str | bool | int | float | timedelta | os.PathLike[str] | Sequence[str]
"""What an option may be given as."""


class FilterType(enum.Enum):
    """The language of a filter's expression."""

    TAG = abi.RMQ_FILTER_TAG
    SQL92 = abi.RMQ_FILTER_SQL92


@dataclass(frozen=True, slots=True)
class Filter:
    """Which of a topic's messages a consumer gets. A plain string stands for a tag filter."""

    expression: str
    type: FilterType = field(default=FilterType.TAG, kw_only=True)

    @classmethod
    def tag(cls, expression: str) -> "Filter":
        """Tags joined by `||`, or `*` for all."""
        return cls(expression)

    @classmethod
    def sql92(cls, expression: str) -> "Filter":
        """A condition on the message's properties."""
        return cls(expression, type=FilterType.SQL92)


def as_filter(given: Filter | str) -> Filter:
    return given if isinstance(given, Filter) else Filter(given)


Option: TypeAlias = Value | Filter | Mapping[str, "Option"] | None
