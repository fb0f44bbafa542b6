"""The launcher, which tkc runs kernels with. `standalone.py` joins its modules into the shipped `launch.py`.

So they import only the standard library, numpy and names from each other, and no two define the same name.
"""

from tkc.backends.tensix.launch.devices import (
    Device,
    LaunchError,
    arch_of,
    default_device,
    grid_of,
    load_ttnn,
    reason_of,
)
from tkc.backends.tensix.launch.inputs import scalar_within_f32, unmasked, within_dtype
from tkc.backends.tensix.launch.launcher import FORMAT, MANIFEST, Launcher, Prepared
from tkc.backends.tensix.launch.memo import Memo
from tkc.backends.tensix.launch.memory import NoRoom
from tkc.backends.tensix.launch.program import OWN_INCLUDE
from tkc.backends.tensix.launch.scalars import Json
from tkc.backends.tensix.launch.tensors import (
    DTYPES,
    Tensor,
    as_stored,
    describe,
    device_shape,
    download,
    extra_axes,
    extra_axes_of_results,
    memory_in_ttnn,
    place_in_words,
    upload,
)

__all__ = ["Device", "LaunchError", "arch_of", "default_device", "grid_of", "load_ttnn", "reason_of"]
__all__ += ["scalar_within_f32", "unmasked", "within_dtype"]
__all__ += ["FORMAT", "MANIFEST", "OWN_INCLUDE", "Json", "Launcher", "Memo", "NoRoom", "Prepared"]
__all__ += ["as_stored", "extra_axes", "extra_axes_of_results", "memory_in_ttnn"]
__all__ += ["DTYPES", "Tensor", "describe", "device_shape", "download", "place_in_words", "upload"]
