builtin.module {
  tile.kernel @k for n150 precision default {
    tile.tensor @x inout <bf16[64, 64]> tiled in dram
    tile.program @p grid 4x2 fidelity HiFi2 dst f32 {
      cb.buffer @a of 4 bf16
      cb.buffer @at of 1 i32
      cb.buffer @scratch of 4 bf16
      tile.thread reader {
        noc.read 2x2 @x[core_y * 2 + tr, tc] clipped -> @a[tr * 2 + tc] via (reader depth 2 diagonal)
        noc.read 1x2 @x[1, tc] pieces [0, 512] bytes 64 -> @a[tc]
        noc.read_barrier
        noc.gather 1x1 @x[lookup.0, col] in @a[0] with (@at[0]) below [64] by_row lanes 1x32 -> @scratch[0]
        noc.gather 1x1 @x[lookup.0, col] with (@at[0]) -> @a[0] through @scratch
        noc.shuffle 1x2 from 4x1 @scratch[0] at [row * 2 + tc, col] lanes 20x32 -> @a[tc]
        noc.multicast 4 of @a[0] to [0, core_y, 3, core_y] count 4 loopback linked
        noc.write 2x2 @a[tr * 2 + tc] -> @x[tr, tc]
        noc.flush
        noc.write_barrier
        noc.atomic_barrier
      }
    }
  }
}
