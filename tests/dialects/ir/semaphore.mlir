builtin.module {
  tile.kernel @k for n150 precision default {
    tile.program @p grid 4x2 fidelity HiFi2 dst f32 {
      semaphore.declare @ready number 0
      semaphore.declare @sent
      tile.thread reader {
        semaphore.increment @ready at [0, core_y]
        semaphore.wait @ready for 3
        semaphore.broadcast @sent to [1, core_y, 3, core_y] count 3
      }
    }
  }
}
