// RUN: tkc opt %s -p share-buffers

tile.kernel @k for n150 precision default {
  // CHECK-LABEL: tile.program @in_turn
  // CHECK-NEXT: cb.buffer @[[ONE:.*]] of 1 bf16
  // CHECK-NOT: cb.buffer
  // CHECK-COUNT-2: cb.pop @[[ONE]], 1
  tile.program @in_turn grid 1x1 fidelity HiFi2 dst bf16 {
    cb.buffer @a of 1 bf16
    cb.buffer @b of 1 bf16
    cb.reserve @a, 1  cb.push @a, 1  cb.wait @a, 1  cb.pop @a, 1
    cb.reserve @b, 1  cb.push @b, 1  cb.wait @b, 1  cb.pop @b, 1
  }

  // CHECK-LABEL: tile.program @together
  // CHECK-NEXT: cb.buffer @a
  // CHECK-NEXT: cb.buffer @b
  tile.program @together grid 1x1 fidelity HiFi2 dst bf16 {
    cb.buffer @a of 1 bf16
    cb.buffer @b of 1 bf16
    cb.reserve @a, 1  cb.push @a, 1  cb.wait @a, 1
    cb.reserve @b, 1  cb.push @b, 1  cb.pop @a, 1  cb.wait @b, 1  cb.pop @b, 1
  }

  // CHECK-LABEL: tile.program @other_format
  // CHECK-NEXT: cb.buffer @a
  // CHECK-NEXT: cb.buffer @b
  tile.program @other_format grid 1x1 fidelity HiFi2 dst f32 {
    cb.buffer @a of 1 bf16
    cb.buffer @b of 1 f32
    cb.reserve @a, 1  cb.push @a, 1  cb.wait @a, 1  cb.pop @a, 1
    cb.reserve @b, 1  cb.push @b, 1  cb.wait @b, 1  cb.pop @b, 1
  }
}
