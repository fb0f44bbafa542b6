// RUN: tkc opt %s -p multicast --remarks

tile.kernel @k for p150 precision default {
  tile.tensor @x input <bf16[128, 128]> tiled in dram

  // The index ignores core_x, so each row shares it. This chip needs a flush before the flag.
  // ERR: `x` is read once for each row of 4 cores
  // CHECK-LABEL: tile.program @by_row
  // CHECK: cb.reserve @a, 1
  // CHECK-NEXT: tile.if (core_x eq 0) {
  // CHECK-NEXT:   noc.read 1x1 @x[core_y, 0] -> @a[0]
  // CHECK-NEXT:   noc.read_barrier
  // CHECK-NEXT:   semaphore.wait @reader_row_ready for 3
  // CHECK-NEXT:   noc.write_barrier
  // CHECK-NEXT:   noc.multicast 1 of @a[0] to [1, core_y, 3, core_y] count 3 linked
  // CHECK-NEXT:   noc.flush
  // CHECK-NEXT:   semaphore.broadcast @reader_row_sent to [1, core_y, 3, core_y] count 3
  // CHECK-NEXT:   noc.flush
  // CHECK-NEXT: } else {
  // CHECK-NEXT:   semaphore.increment @reader_row_ready at [0, core_y]
  // CHECK-NEXT:   semaphore.wait @reader_row_sent for 1
  // CHECK-NEXT: }
  // CHECK-NEXT: cb.push @a, 1
  tile.program @by_row grid 4x2 fidelity HiFi2 dst bf16 {
    cb.buffer @a of 1 bf16
    tile.thread reader {
      cb.reserve @a, 1
      noc.read 1x1 @x[core_y, 0] -> @a[0] via (reader first)
      noc.read_barrier
      cb.push @a, 1
    }
  }

  // A sender inside its rectangle sends to itself too, and waits for that to land.
  // ERR: `x` is read once for each grid of 8 cores
  // CHECK-LABEL: tile.program @by_all
  // CHECK: noc.multicast 1 of @a[0] to [0, 0, 3, 1] count 8 loopback{{$}}
  // CHECK: semaphore.broadcast
  // CHECK-NEXT: noc.write_barrier
  tile.program @by_all grid 4x2 fidelity HiFi2 dst bf16 {
    cb.buffer @a of 1 bf16
    tile.thread reader {
      cb.reserve @a, 1
      noc.read 1x1 @x[0, 0] -> @a[0] via (reader first unlinked)
      noc.read_barrier
      cb.push @a, 1
    }
  }

  // ERR: `x` is not multicast: no two cores need the same block at once
  // ERR: `x` is not multicast: the schedule has each core read it
  // CHECK-LABEL: tile.program @not_shared
  // CHECK-NOT: {{semaphore|multicast|via}}
  tile.program @not_shared grid 4x2 fidelity HiFi2 dst bf16 {
    cb.buffer @a of 2 bf16
    tile.thread reader {
      cb.reserve @a, 1
      noc.read 1x1 @x[core_y, core_x] -> @a[0] via (reader first)
      noc.read_barrier
      cb.push @a, 1
      cb.reserve @a, 1
      noc.read 1x1 @x[0, 0] -> @a[0] via (reader each)
      noc.read_barrier
      cb.push @a, 1
    }
  }
}
