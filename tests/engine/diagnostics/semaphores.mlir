// Two double-buffered receivers share one counter, so one's two credits satisfy a wait meant for both.
// CHECK: an increment meant for a later wait on `ready` can satisfy this one
// CHECK: help: use one counter for each buffer slot
tile.program @p grid 3x1 fidelity HiFi2 dst bf16 threaded {
  cb.buffer @a of 2 bf16
  semaphore.declare @ready
  semaphore.declare @sent
  tile.thread reader {
    tile.if (core_x eq 0) {
      cb.reserve @a, 1
      noc.read 1x1 @x[0, 0] -> @a[0]
      noc.read_barrier
      semaphore.wait @ready for 2
      noc.multicast 1 of @a[0] to [1, 0, 2, 0] count 2 linked
      semaphore.broadcast @sent to [1, 0, 2, 0] count 2
      noc.flush
      cb.push @a, 1
      cb.reserve @a, 1
      noc.read 1x1 @x[0, 0] -> @a[0]
      noc.read_barrier
      semaphore.wait @ready for 2
      noc.multicast 1 of @a[0] to [1, 0, 2, 0] count 2 linked
      semaphore.broadcast @sent to [1, 0, 2, 0] count 2
      noc.flush
      cb.push @a, 1
      noc.write_barrier
    } else {
      cb.reserve @a, 1
      semaphore.increment @ready at [0, 0]
      cb.reserve @a, 2
      semaphore.increment @ready at [0, 0]
      semaphore.wait @sent for 1
      cb.push @a, 1
      semaphore.wait @sent for 1
      cb.push @a, 1
      noc.atomic_barrier
    }
  }
  tile.thread writer {
    cb.wait @a, 2
    cb.pop @a, 2
  }
}

// -----
// The same with one counter for each slot.
// CHECK: proved
tile.program @p grid 3x1 fidelity HiFi2 dst bf16 threaded {
  cb.buffer @a of 2 bf16
  semaphore.declare @even
  semaphore.declare @odd
  semaphore.declare @sent
  tile.thread reader {
    tile.if (core_x eq 0) {
      cb.reserve @a, 1
      noc.read 1x1 @x[0, 0] -> @a[0]
      noc.read_barrier
      semaphore.wait @even for 2
      noc.multicast 1 of @a[0] to [1, 0, 2, 0] count 2 linked
      semaphore.broadcast @sent to [1, 0, 2, 0] count 2
      noc.flush
      cb.push @a, 1
      cb.reserve @a, 1
      noc.read 1x1 @x[0, 0] -> @a[0]
      noc.read_barrier
      semaphore.wait @odd for 2
      noc.write_barrier
      noc.multicast 1 of @a[0] to [1, 0, 2, 0] count 2 linked
      semaphore.broadcast @sent to [1, 0, 2, 0] count 2
      noc.flush
      cb.push @a, 1
      noc.write_barrier
    } else {
      cb.reserve @a, 1
      semaphore.increment @even at [0, 0]
      cb.reserve @a, 2
      semaphore.increment @odd at [0, 0]
      semaphore.wait @sent for 1
      cb.push @a, 1
      semaphore.wait @sent for 1
      cb.push @a, 1
      noc.atomic_barrier
    }
  }
  tile.thread writer {
    cb.wait @a, 2
    cb.pop @a, 2
  }
}

// -----
// Early increments from one thread are harmless.
// CHECK: proved
tile.thread reader {
  tile.for i to 3 {
    semaphore.increment @ready at [1 - core_x, 0]
  }
  noc.atomic_barrier
  tile.for i to 3 {
    semaphore.wait @ready for 1
  }
}

// -----
// CHECK: `sent` may change on core (0, 0) before that core's broadcast of it has left
tile.thread reader {
  tile.if (core_x eq 0) {
    semaphore.broadcast @sent to [1, 0, 1, 0] count 1
  } else {
    semaphore.wait @sent for 1
    semaphore.broadcast @sent to [0, 0, 0, 0] count 1
  }
}

// -----
// CHECK: a broadcast takes `sent` from 1 to 1 on core (1, 0)
tile.thread reader {
  semaphore.broadcast @sent to [0, 0, 1, 0] count 1
  noc.write_barrier
}

// -----
// CHECK: `sent` could fall on core (2, 0): an earlier broadcast may land later
tile.program @p grid 3x1 fidelity HiFi2 dst bf16 threaded {
  semaphore.declare @sent
  tile.thread reader {
    tile.if (core_x eq 0) {
      semaphore.broadcast @sent to [1, 0, 2, 0] count 2
      noc.flush
    }
    tile.if (core_x eq 1) {
      semaphore.wait @sent for 1
      semaphore.broadcast @sent to [2, 0, 2, 0] count 1
    }
  }
}

// -----
// CHECK: `sent` is both incremented and broadcast
tile.thread reader {
  tile.if (core_x eq 0) {
    semaphore.broadcast @sent to [1, 0, 1, 0] count 1
    semaphore.increment @sent at [1, 0]
  }
}

// -----
// CHECK: the reader thread keeps a total of `ready` too
tile.thread reader {
  semaphore.increment @ready at [core_x, 0]
  semaphore.wait @ready for 1
}
tile.thread writer {
  semaphore.wait @ready for 1
}

// -----
// CHECK: core (1, 0) never waits for this signal on `ready`
tile.thread reader {
  tile.if (core_x eq 0) {
    semaphore.increment @ready at [1, 0]
    noc.atomic_barrier
  }
}

// -----
// CHECK: may end with this `semaphore.increment` unfinished
// CHECK: `noc.atomic_barrier`
tile.thread reader {
  semaphore.increment @ready at [1 - core_x, 0]
  semaphore.wait @ready for 1
}

// -----
// CHECK: increments `ready` on core (2, 0), which is outside the 2x1 grid
tile.thread reader {
  semaphore.increment @ready at [core_x + 1, 0]
}
