// Totals that balance, in the wrong order.
// CHECK: case.mlir:6:3: error: deadlock in `p`: the reader thread on core (0, 0) waits for the writer thread on core (0, 0), which waits for the reader thread
// CHECK: case.mlir:6:3: note: the reader thread on core (0, 0) and 1 more waits for 1 tiles in `b`, which holds 0 of 4
// CHECK: case.mlir:13:3: note: the writer thread on core (0, 0) and 1 more waits for 1 tiles in `a`
tile.thread reader {
  cb.wait @b, 1
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread writer {
  cb.wait @a, 1
  cb.reserve @b, 1
  cb.push @b, 1
}

// -----
// CHECK: waits for something that no running thread will provide
// CHECK: waits for 2 tiles in `a`, which holds 1 of 4
tile.thread reader {
  cb.reserve @a, 1
  noc.read 1x1 @x[0, 0] -> @a[0]
  noc.read_barrier
  cb.push @a, 1
}
tile.thread writer {
  cb.wait @a, 2
}

// -----
// A buffer that is too shallow.
// CHECK: waits for itself
// CHECK: waits for room for 1 tiles in `a`, where 0 of 4 are free
tile.thread reader {
  tile.for i to 5 {
    cb.reserve @a, 1
    noc.read 1x1 @x[0, 0] -> @a[0]
    noc.read_barrier
    cb.push @a, 1
  }
  cb.wait @a, 1
  cb.pop @a, 1
}

// -----
// CHECK: core (0, 0) waits for the reader thread on core (1, 0), which waits for
// CHECK: waits for `ready` to reach 1, and it is 0
tile.thread reader {
  semaphore.wait @ready for 1
  semaphore.increment @ready at [1 - core_x, 0]
}
