from collections.abc import Callable
from typing import TypeAlias, final

__all__ = ["Error", "Loaded", "__version__"]
__version__: str

# Takes a batch: its number of rows, and each column's name, type and Arrow buffers.
_Take: TypeAlias = Callable[[int, list[tuple[str, str, list[bytes]]]], None]

class Error(ValueError): ...

@final
class Loaded:
    def __new__(cls, paths: list[str], clock: str, kernels: str | None) -> Loaded: ...
    @property
    def verdict(self) -> str: ...
    @property
    def simulated(self) -> bool: ...
    def table(self, name: str, take: _Take) -> None: ...
    def windows(
        self, name: str, tp: int | None, pp: int | None, ranks_per_node: int | None, take: _Take
    ) -> list[str]: ...
