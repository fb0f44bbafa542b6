"""Puts temporaries where the plan has them in L1, whatever else the device holds there."""

from collections.abc import Callable

from tkc.backends.tensix.launch.devices import Device, LaunchError, core_rectangle, load_ttnn
from tkc.backends.tensix.launch.tensors import Tensor


class NoRoom(LaunchError):
    """The device's own tensors leave too little L1. Nothing has been queued."""

    def __init__(self, needed: int, free: int) -> None:
        fault = f"the kernel needs {needed:,} bytes of L1 below the lowest tensor, and there are {free:,}"
        super().__init__(fault, "free some tensors in L1, or compile it with a smaller --l1-budget")
        self.shortage = needed - free


def _holes(device: Device) -> list[range]:
    """The free parts of L1, highest first, counted from the first address that tt-metal gives out."""
    ttnn = load_ttnn()
    blocks = ttnn.get_memory_view(device, ttnn.BufferType.L1).block_table
    free = sorted((int(each["address"]), int(each["size"])) for each in blocks if each["allocated"] == "no")
    return [range(start, start + size) for start, size in reversed(free)]


def free_l1_bytes(device: Device) -> int:
    """The room for circular buffers, which start at the bottom of L1 and end at the lowest tensor."""
    ttnn = load_ttnn()
    for block in ttnn.get_memory_view(device, ttnn.BufferType.L1).block_table:
        if block["address"] == "0" and block["allocated"] == "no":
            return int(block["size"])
    return 0


def allocate_within(place: range, allocate: Callable[[], Tensor], device: Device) -> Tensor:
    """tt-metal takes the highest hole that fits. If that is another, those above are plugged for a moment."""
    ttnn, tensor = load_ttnn(), allocate()
    if tensor.buffer_address() == ttnn.get_allocator_base_address(device, ttnn.BufferType.L1) + place.start:
        return tensor
    ttnn.deallocate(tensor)
    above = (hole.stop - max(hole.start, place.stop) for hole in _holes(device) if hole.stop > place.stop)
    plugs = [_plug(size, device) for size in above]
    tensor = allocate()
    for plug in plugs:
        ttnn.deallocate(plug)
    return tensor


def _plug(nbytes: int, device: Device) -> Tensor:
    ttnn, shape = load_ttnn(), [1, nbytes // 2]
    shard = ttnn.ShardSpec(core_rectangle(1, 1), shape, ttnn.ShardOrientation.ROW_MAJOR)
    memory = ttnn.MemoryConfig(ttnn.TensorMemoryLayout.HEIGHT_SHARDED, ttnn.BufferType.L1, shard)
    return ttnn.allocate_tensor_on_device(
        ttnn.Shape(shape), ttnn.bfloat16, ttnn.ROW_MAJOR_LAYOUT, device, memory
    )
