// CHECK: proved
tile.thread reader {
  cb.reserve @a, 1
  tile.if (core_x eq 0) {
    noc.read 1x1 @x[0, 0] -> @a[0]
    noc.read_barrier
    semaphore.wait @ready for 1
    noc.multicast 1 of @a[0] to [1, 0, 1, 0] count 1 linked
    semaphore.broadcast @sent to [1, 0, 1, 0] count 1
    noc.flush
  } else {
    semaphore.increment @ready at [0, 0]
    semaphore.wait @sent for 1
  }
  cb.push @a, 1
  noc.write_barrier
  noc.atomic_barrier
}
tile.thread writer {
  cb.wait @a, 1
  cb.pop @a, 1
}

// -----
// Blackhole needs a flush between the data and its flag.
// CHECK: `cb.push` uses tiles of `a` while a multicast may not have landed (the reader thread on core (1, 0))
tile.kernel @k for p150 precision default {
  tile.tensor @x input <bf16[64, 128]> tiled in dram
  tile.program @p grid 2x1 fidelity HiFi2 dst bf16 threaded {
    cb.buffer @a of 4 bf16
    semaphore.declare @ready
    semaphore.declare @sent
    tile.thread reader {
      cb.reserve @a, 1
      tile.if (core_x eq 0) {
        noc.read 1x1 @x[0, 0] -> @a[0]
        noc.read_barrier
        semaphore.wait @ready for 1
        noc.multicast 1 of @a[0] to [1, 0, 1, 0] count 1 linked
        semaphore.broadcast @sent to [1, 0, 1, 0] count 1
        noc.flush
      } else {
        semaphore.increment @ready at [0, 0]
        semaphore.wait @sent for 1
      }
      cb.push @a, 1
      noc.write_barrier
      noc.atomic_barrier
    }
    tile.thread writer {
      cb.wait @a, 1
      cb.pop @a, 1
    }
  }
}

// -----
// CHECK: a multicast may land in `a` on core (1, 0) before that core has reserved it
tile.thread reader {
  tile.if (core_x eq 0) {
    cb.reserve @a, 1
    noc.read 1x1 @x[0, 0] -> @a[0]
    noc.read_barrier
    semaphore.wait @ready for 1
    noc.multicast 1 of @a[0] to [1, 0, 1, 0] count 1 linked
    semaphore.broadcast @sent to [1, 0, 1, 0] count 1
    noc.flush
  } else {
    semaphore.increment @ready at [0, 0]
    cb.reserve @a, 1
    semaphore.wait @sent for 1
  }
  cb.push @a, 1
  noc.write_barrier
  noc.atomic_barrier
}
tile.thread writer {
  cb.wait @a, 1
  cb.pop @a, 1
}

// -----
// CHECK: the window is at slot 0 here and at slot 1 there
tile.thread reader {
  cb.reserve @a, 1
  tile.if (core_x eq 0) {
    noc.read 1x1 @x[0, 0] -> @a[0]
    noc.read_barrier
    semaphore.wait @ready for 1
    noc.multicast 1 of @a[0] to [1, 0, 1, 0] count 1 linked
    semaphore.broadcast @sent to [1, 0, 1, 0] count 1
    noc.flush
  } else {
    cb.reserve @a, 1
    noc.read 1x1 @x[0, 0] -> @a[0]
    noc.read_barrier
    cb.push @a, 1
    cb.reserve @a, 1
    semaphore.increment @ready at [0, 0]
    semaphore.wait @sent for 1
  }
  cb.push @a, 1
  noc.write_barrier
  noc.atomic_barrier
}
tile.thread writer {
  cb.wait @a, 1
  cb.pop @a, 1
}

// -----
// CHECK: `noc.multicast` uses tiles of `a` while a `noc.read` may still be writing them
tile.thread reader {
  cb.reserve @a, 1
  tile.if (core_x eq 0) {
    noc.read 1x1 @x[0, 0] -> @a[0]
    semaphore.wait @ready for 1
    noc.multicast 1 of @a[0] to [1, 0, 1, 0] count 1 linked
    semaphore.broadcast @sent to [1, 0, 1, 0] count 1
    noc.flush
  } else {
    semaphore.increment @ready at [0, 0]
    semaphore.wait @sent for 1
  }
  cb.push @a, 1
  noc.write_barrier
  noc.atomic_barrier
}
tile.thread writer {
  cb.wait @a, 1
  cb.pop @a, 1
}

// -----
// CHECK: a push while a broadcast is in flight
tile.thread reader {
  cb.reserve @a, 1
  tile.if (core_x eq 0) {
    noc.read 1x1 @x[0, 0] -> @a[0]
    noc.read_barrier
    semaphore.wait @ready for 1
    noc.multicast 1 of @a[0] to [1, 0, 1, 0] count 1 linked
    semaphore.broadcast @sent to [1, 0, 1, 0] count 1
  } else {
    semaphore.increment @ready at [0, 0]
    semaphore.wait @sent for 1
  }
  cb.push @a, 1
  noc.write_barrier
  noc.atomic_barrier
}
tile.thread writer {
  cb.wait @a, 1
  cb.pop @a, 1
}

// -----
// CHECK: a push while a broadcast is in flight
// CHECK: `noc.write_barrier` if the broadcast loops back
tile.thread reader {
  cb.reserve @a, 1
  tile.if (core_x eq 0) {
    noc.read 1x1 @x[0, 0] -> @a[0]
    noc.read_barrier
    semaphore.wait @ready for 1
    noc.multicast 1 of @a[0] to [0, 0, 1, 0] count 2 loopback linked
    semaphore.broadcast @sent to [0, 0, 1, 0] count 2 loopback
    noc.flush
  } else {
    semaphore.increment @ready at [0, 0]
    semaphore.wait @sent for 1
  }
  cb.push @a, 1
  noc.write_barrier
  noc.atomic_barrier
}
tile.thread writer {
  cb.wait @a, 1
  cb.pop @a, 1
}

// -----
// CHECK: `cb.push` uses tiles of `a` while a multicast may still be reading them
tile.thread reader {
  cb.reserve @a, 1
  tile.if (core_x eq 0) {
    noc.read 1x1 @x[0, 0] -> @a[0]
    noc.read_barrier
    semaphore.wait @ready for 1
    noc.multicast 1 of @a[0] to [1, 0, 1, 0] count 1
  } else {
    semaphore.increment @ready at [0, 0]
    semaphore.wait @sent for 1
  }
  cb.push @a, 1
  noc.write_barrier
  noc.atomic_barrier
}
tile.thread writer {
  cb.wait @a, 1
  cb.pop @a, 1
}

// -----
// CHECK: tile 0 of `a` is multicast before anything has written it
tile.thread reader {
  cb.reserve @a, 1
  noc.multicast 1 of @a[0] to [1, 0, 1, 0] count 1
}

// -----
// CHECK: the count is 2, but [0, 0, 1, 0] has 1 receivers
tile.thread reader {
  tile.if (core_x eq 0) {
    semaphore.broadcast @sent to [0, 0, 1, 0] count 2
  }
}

// -----
// CHECK: `loopback` from outside the rectangle [1, 0, 1, 0]
tile.thread reader {
  tile.if (core_x eq 0) {
    semaphore.broadcast @sent to [1, 0, 1, 0] count 1 loopback
  }
}

// -----
// CHECK: a multicast to nobody but its sender
tile.thread reader {
  tile.if (core_x eq 0) {
    semaphore.broadcast @sent to [0, 0, 0, 0] count 1 loopback
  }
}

// -----
// CHECK: sends to [1, 0, 2, 0], which is no rectangle of the 2x1 grid
tile.thread reader {
  tile.if (core_x eq 0) {
    semaphore.broadcast @sent to [1, 0, 2, 0] count 2
  }
}

// -----
// CHECK: sends to [1, 0, 0, 0], which is no rectangle
tile.thread reader {
  tile.if (core_x eq 0) {
    semaphore.broadcast @sent to [1, 0, 0, 0] count 1
  }
}

// -----
// CHECK: `noc.read` breaks a linked chain
tile.thread reader {
  cb.reserve @a, 1
  tile.if (core_x eq 0) {
    noc.read 1x1 @x[0, 0] -> @a[0]
    noc.read_barrier
    semaphore.wait @ready for 1
    noc.multicast 1 of @a[0] to [1, 0, 1, 0] count 1 linked
    noc.read 1x1 @x[0, 0] -> @b[0]
    semaphore.broadcast @sent to [1, 0, 1, 0] count 1
    noc.flush
  } else {
    semaphore.increment @ready at [0, 0]
    semaphore.wait @sent for 1
  }
  cb.push @a, 1
  noc.write_barrier
  noc.atomic_barrier
}
tile.thread writer {
  cb.wait @a, 1
  cb.pop @a, 1
}

// -----
// CHECK: `semaphore.broadcast` breaks a linked chain
tile.thread reader {
  cb.reserve @a, 1
  tile.if (core_x eq 0) {
    noc.read 1x1 @x[0, 0] -> @a[0]
    noc.read_barrier
    semaphore.wait @ready for 1
    noc.multicast 1 of @a[0] to [1, 0, 1, 0] count 1 linked
    semaphore.broadcast @sent to [0, 0, 1, 0] count 1
    noc.flush
  } else {
    semaphore.increment @ready at [0, 0]
    semaphore.wait @sent for 1
  }
  cb.push @a, 1
  noc.write_barrier
  noc.atomic_barrier
}
tile.thread writer {
  cb.wait @a, 1
  cb.pop @a, 1
}

// -----
// CHECK: the thread ends in a linked chain
tile.thread reader {
  cb.reserve @a, 1
  tile.if (core_x eq 0) {
    noc.read 1x1 @x[0, 0] -> @a[0]
    noc.read_barrier
    semaphore.wait @ready for 1
    noc.multicast 1 of @a[0] to [1, 0, 1, 0] count 1 linked
  } else {
    semaphore.increment @ready at [0, 0]
  }
}

// -----
// CHECK: an earlier multicast may still hold the path, which can hang a card
tile.thread reader {
  cb.reserve @a, 1
  tile.if (core_x eq 0) {
    noc.read 1x1 @x[0, 0] -> @a[0]
    noc.read_barrier
    semaphore.wait @ready for 1
    noc.multicast 1 of @a[0] to [1, 0, 1, 0] count 1
    noc.flush
    semaphore.broadcast @sent to [1, 0, 1, 0] count 1
  } else {
    semaphore.increment @ready at [0, 0]
  }
}

// -----
// CHECK: each packet asks for the path that the last may still hold
tile.program @p grid 2x1 fidelity HiFi2 dst bf16 threaded {
  cb.buffer @a of 8 bf16
  tile.thread reader {
    cb.reserve @a, 8
    noc.read 2x4 @x[tr, tc] -> @a[tr * 4 + tc]
    noc.read_barrier
    noc.multicast 8 of @a[0] to [1 - core_x, 0, 1 - core_x, 0] count 1
  }
}
