"""Keeps what a first launch works out, so that later ones on tensors that are stored alike are quick."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, TypeVar

from tkc.backends.tensix.launch.devices import load_ttnn
from tkc.backends.tensix.launch.tensors import Tensor

T = TypeVar("T")


class Memo(Generic[T]):
    def __init__(self) -> None:
        # A tensor's spec can be compared, but not hashed.
        self._known: dict[Hashable, list[tuple[list[Any], T]]] = {}

    def get(self, tensors: Mapping[str, Tensor], make: Callable[[], T], settings: object = None) -> T:
        """`make` must refuse anything that is not a live tensor on a device."""
        ttnn, key, quirks = load_ttnn(), [*tensors], [settings]
        for tensor in tensors.values():
            is_on_device = isinstance(tensor, ttnn.Tensor) and ttnn.is_tensor_storage_on_device(tensor)
            if not (is_on_device and tensor.is_allocated()):
                return make()
            key += tensor.buffer_num_pages(), tensor.device().id()
            tile = tensor.tile  # `==` cannot tell that a spec's tiles are transposed.
            quirks += tensor.spec, tile.transpose_of_faces, tile.transpose_within_face
            quirks.append(tensor.is_per_core_allocated())
        alike = self._known.setdefault(tuple(key), [])
        for known, found in alike:
            if known == quirks:
                return found
        alike.append((quirks, made := make()))
        return made
