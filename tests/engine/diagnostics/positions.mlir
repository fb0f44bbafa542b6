// CHECK: proved
tile.kernel @k for n150 precision default {
tile.tensor @x input <bf16[64, 128]> tiled in dram
tile.parameter @n i32 [-1, 99]
tile.program @p grid 2x1 fidelity HiFi2 dst bf16 threaded {
cb.buffer @a of 4 bf16
semaphore.declare @ready
tile.thread reader {
  tile.for k to clamp(@n, 0, 50) {
    cb.reserve @a, 1
    noc.read 1x1 @x[0, clamp(@n, 0, 3)] -> @a[0]
    noc.read_barrier
    cb.push @a, 1
  }
}
tile.thread writer {
  tile.for k to clamp(@n, 0, 50) {
    cb.wait @a, 1
    cb.pop @a, 1
  }
}
}}

// -----
// CHECK: this may reach tile 4 of 4 along an axis of `x`
tile.kernel @k for n150 precision default {
tile.tensor @x input <bf16[64, 128]> tiled in dram
tile.parameter @n i32 [-1, 99]
tile.program @p grid 2x1 fidelity HiFi2 dst bf16 threaded {
cb.buffer @a of 4 bf16
semaphore.declare @ready
tile.thread reader {
    cb.reserve @a, 1
    noc.read 1x1 @x[0, clamp(@n, 0, 4)] -> @a[0]
    noc.read_barrier
    cb.push @a, 1
}
tile.thread writer {
    cb.wait @a, 1
    cb.pop @a, 1
}
}}

// -----
// CHECK: this loop's length has no range
tile.kernel @k for n150 precision default {
tile.tensor @x input <bf16[64, 128]> tiled in dram
tile.parameter @n i32 [-1, 99]
tile.program @p grid 2x1 fidelity HiFi2 dst bf16 threaded {
cb.buffer @a of 4 bf16
semaphore.declare @ready
tile.thread reader {
  tile.for k to @n mod 4 {
    cb.reserve @a, 1
    noc.read 1x1 @x[0, 0] -> @a[0]
    noc.read_barrier
    cb.push @a, 1
  }
}
tile.thread writer {
  tile.for k to @n mod 4 {
    cb.wait @a, 1
    cb.pop @a, 1
  }
}
}}

// -----
// CHECK: this `tile.if` depends on a run-time integer
tile.kernel @k for n150 precision default {
tile.tensor @x input <bf16[64, 128]> tiled in dram
tile.parameter @n i32 [-1, 99]
tile.program @p grid 2x1 fidelity HiFi2 dst bf16 threaded {
cb.buffer @a of 4 bf16
semaphore.declare @ready
tile.thread reader {
  tile.if (clamp(@n, 0, 50) < 3) {
    cb.reserve @a, 1
    noc.read 1x1 @x[0, 0] -> @a[0]
    noc.read_barrier
    cb.push @a, 1
    cb.wait @a, 1
    cb.pop @a, 1
  }
}
}}

// -----
// The two agree at the longest.
// CHECK: the pushes and pops of `a` do not balance in the loop `k`
tile.kernel @k for n150 precision default {
tile.tensor @x input <bf16[64, 128]> tiled in dram
tile.parameter @n i32 [-1, 99]
tile.program @p grid 2x1 fidelity HiFi2 dst bf16 threaded {
cb.buffer @a of 4 bf16
semaphore.declare @ready
tile.thread reader {
  tile.for k to clamp(@n, 0, 50) {
    cb.reserve @a, 1
    noc.read 1x1 @x[0, 0] -> @a[0]
    noc.read_barrier
    cb.push @a, 1
  }
}
tile.thread writer {
  tile.for k to 50 {
    cb.wait @a, 1
    cb.pop @a, 1
  }
}
}}

// -----
// They agree at the longest, and whenever they run equally often.
// CHECK: error:
tile.kernel @k for n150 precision default {
tile.tensor @x input <bf16[64, 128]> tiled in dram
tile.parameter @n i32 [-1, 99]
tile.program @p grid 2x1 fidelity HiFi2 dst bf16 threaded {
cb.buffer @a of 4 bf16
semaphore.declare @ready
tile.thread reader {
  tile.for k to clamp(@n, 0, 50) {
    cb.reserve @a, 1
    noc.read 1x1 @x[0, 0] -> @a[0]
    noc.read_barrier
    cb.push @a, 1
  }
}
tile.thread writer {
  tile.for k to clamp(@n * 2, 0, 50) {
    cb.wait @a, 1
    cb.pop @a, 1
  }
}
}}

// -----
// CHECK: may leave a window of `a` across its end
tile.kernel @k for n150 precision default {
tile.tensor @x input <bf16[64, 128]> tiled in dram
tile.parameter @n i32 [-1, 99]
tile.program @p grid 2x1 fidelity HiFi2 dst bf16 threaded {
cb.buffer @a of 4 bf16
semaphore.declare @ready
tile.thread reader {
  tile.for k to clamp(@n, 0, 50) {
    cb.reserve @a, 3
    noc.read 1x3 @x[0, tc] -> @a[tc]
    noc.read_barrier
    cb.push @a, 3
  }
}
tile.thread writer {
  tile.for k to clamp(@n, 0, 50) {
    cb.wait @a, 3
    cb.pop @a, 3
  }
}
}}

// -----
// CHECK: joins cores whose loops may have different lengths
tile.kernel @k for n150 precision default {
tile.tensor @x input <bf16[64, 128]> tiled in dram
tile.parameter @n i32 [-1, 99]
tile.program @p grid 2x1 fidelity HiFi2 dst bf16 threaded {
cb.buffer @a of 4 bf16
semaphore.declare @ready
tile.thread reader {
  tile.for k to clamp(@n + core_x, 0, 50) {
    semaphore.increment @ready at [1 - core_x, 0]
    semaphore.wait @ready for 1
  }
  noc.atomic_barrier
}
}}
