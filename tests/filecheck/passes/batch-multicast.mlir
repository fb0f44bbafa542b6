// RUN: tkc opt %s -p multicast,batch-multicast

tile.kernel @k for n150 precision default {
  tile.tensor @x input <bf16[32, 192]> tiled in dram

  // CHECK-LABEL: tile.program @whole_block
  // CHECK-NOT: tile.for
  // CHECK: noc.multicast 6 of @a[0]
  // CHECK-NOT: tile.for
  tile.program @whole_block grid 2x1 fidelity HiFi2 dst bf16 {
    cb.buffer @a of 6 bf16
    tile.thread reader {
      cb.reserve @a, 6
      noc.read 1x6 @x[0, tc] -> @a[tc] via (reader first)
      noc.read_barrier
      cb.push @a, 6
    }
  }

  // A batch divides the block, so 4 becomes 3. The receivers make as many handshakes as the sender.
  // CHECK-LABEL: tile.program @in_parts
  // CHECK: tile.for part to 2 {
  // CHECK: noc.multicast 3 of @a[part * 3]
  // CHECK: } else {
  // CHECK-NEXT: tile.for part to 2 {
  tile.program @in_parts grid 2x1 fidelity HiFi2 dst bf16 {
    cb.buffer @a of 6 bf16
    tile.thread reader {
      cb.reserve @a, 6
      noc.read 1x6 @x[0, tc] -> @a[tc] via (reader first batch 4)
      noc.read_barrier
      cb.push @a, 6
    }
  }

  // Each request for the path follows a barrier.
  // CHECK-LABEL: tile.program @unlinked
  // CHECK: noc.write_barrier
  // CHECK-NEXT: noc.multicast 5 of @a[0] {{.*}} linked
  // CHECK-NEXT: noc.multicast 1 of @a[5] to [1, 0, 1, 0] count 1{{( loc.*)?$}}
  // CHECK-NEXT: noc.write_barrier
  // CHECK-NEXT: semaphore.broadcast
  tile.program @unlinked grid 2x1 fidelity HiFi2 dst bf16 {
    cb.buffer @a of 6 bf16
    tile.thread reader {
      cb.reserve @a, 6
      noc.read 1x6 @x[0, tc] -> @a[tc] via (reader first unlinked)
      noc.read_barrier
      cb.push @a, 6
    }
  }
}
