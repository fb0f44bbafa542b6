builtin.module {
  tile.kernel @k for n150 precision default {
    tile.program @p grid 1x1 fidelity HiFi2 dst bf16 {
      cb.buffer @a of 8 bf16
      cb.buffer @b of 8 bfp8
      cb.buffer @c of 4 bf16
      dst.startup @b, @a -> @c
      tile.for k to 2 {
        dst.accumulate if (k ne 0)
        dst.compute 2x2 by 1x2 {
          dst.init_matmul @a, @b flipped by 1x2 stride 4
          dst.matmul @a[tr * 4 + tk], @b[tk * 2 + tc] flipped depth 4 -> d0
          dst.format srca @a
          dst.init_unpack @a flipped
          dst.unpack @a[tr * 2 + tc] flipped -> d1
          dst.reclaim_sfpu
          dst.init_sfpu
          dst.combine maximum @a[tr * 4 + tk] depth 4 -> d2 using d3
          dst.fold maximum d2 over cols
          dst.spread d1 over rows
          dst.take_rows d1 from k - 31 step -2 -> d3 last
          dst.butterflies d2 radix 2
          dst.keep_largest signed d1 -> d2
          dst.multiply d1, d2 terms 3 -> d3
          dst.scan_rows [@s0, (mul @s0 @x0)] of [1, 2] integers [2] for 32 - k backwards -> d1
          dst.choose d1 keep (col < 3) else d2
          dst.mask d1 keep (row < 20) else 0.0
          dst.init_pairwise mul @a, @b rows phases 2
          dst.pairwise mul @a[tr * 2 + tc], @b[tc] rows phases 2 -> d2
          dst.init_pool @b, @a over cols
          dst.pool @b[tr * 4 + tk], @a[0] depth 4 over cols -> d3
          dst.sfpu lanes 4x16 {
            %0 = dst.load d1 : !tile.vector<f32>
            %1 = tile.map exp.coarse(%0) : !tile.vector<f32> -> !tile.vector<f32>
            dst.store %1 -> d0 : !tile.vector<f32>
          }
          dst.rectify on
          dst.pack d0 rectified -> @c[tr * 2 + tc]
        }
      }
      dst.overwrite
    }
  }
}
