// CHECK: a race on tile [0, 0] of `y`: this write may overlap a write by core (0, 0)
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread writer {
  cb.wait @a, 1
  noc.write 1x1 @a[0] -> @y[0, 0]
  noc.write_barrier
  cb.pop @a, 1
}

// -----
// Each core reads its neighbour's tile.
// CHECK: a race on tile {{.*}} of `y`
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @y[0, 1 - core_x] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread writer {
  cb.wait @a, 1
  noc.write 1x1 @a[0] -> @y[0, core_x]
  noc.write_barrier
  cb.pop @a, 1
}

// -----
// An update in place.
// CHECK: proved
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @y[0, core_x] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread writer {
  cb.wait @a, 1
  noc.write 1x1 @a[0] -> @y[0, core_x]
  noc.write_barrier
  cb.pop @a, 1
}

// -----
// Two writers, with a barrier and a signal between them.
// CHECK: proved
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread writer {
  tile.if (core_x eq 1) {
    semaphore.wait @ready for 1
  }
  cb.wait @a, 1
  noc.write 1x1 @a[0] -> @y[0, 0]
  noc.write_barrier
  cb.pop @a, 1
  tile.if (core_x eq 0) {
    semaphore.increment @ready at [1, 0]
    noc.atomic_barrier
  }
}

// -----
// A gather reads its whole tensor.
// CHECK: a race on tile {{.*}} of `y`
tile.thread reader {
  cb.reserve @a, 1
  noc.gather 1x1 @y[row, col + core_x * 32] -> @a[0] through @b
  cb.push @a, 1
}
tile.thread writer {
  cb.wait @a, 1
  noc.write 1x1 @a[0] -> @y[0, core_x]
  noc.write_barrier
  cb.pop @a, 1
}

// -----
// CHECK: tile [0, 4] is outside `x`, which has [2, 4] (the reader thread on core (1, 0))
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, core_x + 3] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}

// -----
// CHECK: tile [2, 0] is outside `y`
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread writer {
  cb.wait @a, 1
  noc.write 1x1 @a[0] -> @y[2, core_x]
  noc.write_barrier
  cb.pop @a, 1
}

// -----
// CHECK: `x` is an input, so it cannot be written
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread writer {
  cb.wait @a, 1
  noc.write 1x1 @a[0] -> @x[0, core_x]
  noc.write_barrier
  cb.pop @a, 1
}

// -----
// CHECK: `x` holds bf16 and `wide` holds f32
cb.buffer @wide of 1 f32
tile.thread reader {
  noc.read 1x1 @x[0, 0] -> @wide[0]
}

// -----
// CHECK: tile [0, 1] of `z` is never written (1 of 2 are not)
tile.tensor @z output <bf16[32, 64]> tiled in dram
tile.program @p grid 1x1 fidelity HiFi2 dst bf16 threaded {
  cb.buffer @a of 4 bf16
  tile.thread reader {
    cb.reserve @a, 1
    noc.read 1x1 @x[0, 0] -> @a[0]
    noc.read_barrier
    cb.push @a, 1
  }
  tile.thread writer {
    cb.wait @a, 1
    noc.write 1x1 @a[0] -> @z[0, 0]
    noc.write_barrier
    cb.pop @a, 1
  }
}

// -----
// CHECK: tile [0, 1] of `z` is read before it is written
tile.tensor @z temporary <bf16[32, 64]> tiled in dram
tile.program @p grid 1x1 fidelity HiFi2 dst bf16 threaded {
  cb.buffer @a of 4 bf16
  tile.thread reader {
    cb.reserve @a, 1
    noc.read 1x1 @x[0, 0] -> @a[0]
    noc.read_barrier
    cb.push @a, 1
  }
  tile.thread writer {
    cb.wait @a, 1
    noc.write 1x1 @a[0] -> @z[0, 0]
    noc.write_barrier
    cb.pop @a, 1
  }
}
tile.program @q grid 1x1 fidelity HiFi2 dst bf16 threaded {
  cb.buffer @a of 4 bf16
  tile.thread reader {
    cb.reserve @a, 1
    noc.read 1x1 @z[0, 1] -> @a[0]
    noc.read_barrier
    cb.push @a, 1
  }
}

// -----
// CHECK: tile [0, 0] of `z` may be read before it is written
tile.tensor @z temporary <bf16[32, 64]> tiled in dram
tile.program @p grid 1x1 fidelity HiFi2 dst bf16 threaded {
  cb.buffer @a of 4 bf16
  tile.thread reader {
    cb.reserve @a, 1
    noc.read 1x1 @z[0, 0] -> @a[0]
    noc.read_barrier
    cb.push @a, 1
  }
  tile.thread writer {
    cb.wait @a, 1
    noc.write 1x1 @a[0] -> @z[0, 0]
    noc.write_barrier
    cb.pop @a, 1
  }
}
