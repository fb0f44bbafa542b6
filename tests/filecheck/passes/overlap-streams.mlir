// RUN: tkc opt %s -p assign-dst,bufferize,multicast,overlap-streams --remarks

tile.kernel @k for n150 precision default {
  tile.tensor @a input <bf16[64, 64]> tiled in dram
  tile.tensor @b input <bf16[64, 64]> tiled in dram
  tile.tensor @c output <bf16[64, 64]> tiled in dram

  // Both credits are given before either block is sent or awaited.
  // ERR: `a` and `b` are sent at the same time
  // CHECK-LABEL: tile.program @crossing
  // CHECK: semaphore.increment @reader_row_ready
  // CHECK: semaphore.increment @reader_column_ready
  // CHECK: noc.multicast 1 of @a
  // CHECK: noc.multicast 1 of @b
  // CHECK: semaphore.wait @reader_row_sent
  // CHECK: semaphore.wait @reader_column_sent
  tile.program @crossing grid 2x2 fidelity HiFi2 dst bf16 {
    %a = tile.read @a[core_y, 0] via (reader first) {label = "a"} : !tile.block<1x1 bf16>
    %b = tile.read @b[0, core_x] via (reader first) {label = "b"} : !tile.block<1x1 bf16>
    %c = tile.map add(%a, %b) : !tile.block<1x1 bf16>, !tile.block<1x1 bf16> -> !tile.block<1x1 bf16>
    tile.write %c -> @c[core_y, core_x] via (writer first) : !tile.block<1x1 bf16>
  }

  // Two streams along the rows share their semaphores, so they must take turns.
  // CHECK-LABEL: tile.program @parallel
  // CHECK: semaphore.wait @reader_row_sent
  // CHECK: cb.push @a
  // CHECK: cb.reserve @b
  tile.program @parallel grid 2x2 fidelity HiFi2 dst bf16 {
    %a = tile.read @a[core_y, 0] via (reader first) {label = "a"} : !tile.block<1x1 bf16>
    %b = tile.read @b[core_y, 0] via (reader first) {label = "b"} : !tile.block<1x1 bf16>
    %c = tile.map add(%a, %b) : !tile.block<1x1 bf16>, !tile.block<1x1 bf16> -> !tile.block<1x1 bf16>
    tile.write %c -> @c[core_y, core_x] via (writer first) : !tile.block<1x1 bf16>
  }
}
