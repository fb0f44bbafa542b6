// RUN: tkc opt %s -p split-threads

// Each thread gets a copy of the loops that it has work in, and a thread without work is left out.
// CHECK: tile.program @p grid 1x1 fidelity HiFi2 dst bf16 threaded {
// CHECK-NEXT: cb.buffer @a
// CHECK-NEXT: tile.thread reader {
// CHECK-NEXT:   tile.for i to 3 {
// CHECK-NEXT:     cb.reserve @a, 2
// CHECK-NEXT:     cb.push @a, 2
// CHECK-NEXT:   }
// CHECK-NEXT: }
// CHECK-NEXT: tile.thread compute {
// CHECK-NEXT:   tile.for i to 3 {
// CHECK-NEXT:     tile.for j to 2 {
// CHECK-NEXT:       cb.wait @a, 1
// CHECK-NEXT:       cb.pop @a, 1
// CHECK-NOT: tile.thread
tile.kernel @k for n150 precision default {
  tile.program @p grid 1x1 fidelity HiFi2 dst bf16 {
    cb.buffer @a of 2 bf16
    tile.for i to 3 {
      tile.thread reader { cb.reserve @a, 2  cb.push @a, 2 }
      tile.for j to 2 { cb.wait @a, 1  cb.pop @a, 1 }
    }
  }
}
