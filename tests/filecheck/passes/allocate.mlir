// RUN: tkc opt %s -p allocate

tile.kernel @k for n150 precision default {
  // Buffers lie end to end. A bfp8 tile takes 1088 bytes.
  // CHECK: cb.buffer @a of 2 bfp8 number 0 offset 0
  // CHECK-NEXT: cb.buffer @b of 1 f32 number 1 offset 2176
  // CHECK-NEXT: semaphore.declare @ready number 0
  // CHECK-NEXT: semaphore.declare @sent number 1
  tile.program @first grid 1x1 fidelity HiFi2 dst f32 threaded {
    cb.buffer @a of 2 bfp8
    cb.buffer @b of 1 f32
    semaphore.declare @ready
    semaphore.declare @sent
  }

  // Each program starts afresh.
  // CHECK: cb.buffer @c of 1 bf16 number 0 offset 0
  tile.program @second grid 1x1 fidelity HiFi2 dst f32 threaded { cb.buffer @c of 1 bf16 }
}
