"""Reading stored data strictly, and the error for data that is not as it was written."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from actorgraph._errors import StoreError

if TYPE_CHECKING:
    from cattrs import Converter

T = TypeVar("T")


def damaged(what: str) -> StoreError:
    return StoreError(f"The stored thread is damaged: {what}. Restore the store from a backup, or delete the thread.")


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Data that passed its checksum and still does not fit was not written by this library."""
    try:
        yield
    except StoreError:
        raise
    except Exception as error:
        raise damaged(f"{what} is malformed ({type(error).__name__})") from error


def structure(data: Any, cls: type[T]) -> T:
    return _converter().structure(data, cls)


@functools.cache
def _converter() -> "Converter":
    from cattrs import Converter

    def exactly(value: Any, cls: type) -> Any:
        if type(value) is not cls and not (cls is float and type(value) is int):
            raise TypeError(f"expected {cls.__name__}")
        return value

    converter = Converter(forbid_extra_keys=True)
    for cls in (bool, int, float, str):
        converter.register_structure_hook(cls, exactly)
    return converter
