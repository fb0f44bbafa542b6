builtin.module {
  tile.kernel @k for n150 precision default {
    tile.tensor @pos input <i32[8]> tiled in dram
    tile.parameter @n i32 [-1, 99]
    tile.program @p grid 1x1 fidelity HiFi2 dst f32 {
      cb.buffer @t of 1 i32
      cb.buffer @a of 8 f32 direct number 0 offset 4096
      cb.buffer @b of 4 bf16 depth 2
      cb.integers @pos in @t, 1
      tile.for k to clamp(@pos[wrap(@n, 8) of 8], -1, 3) + within(@n, -1, 99) {
        cb.reserve @a, 2
        cb.zero_padding 1x2 @a[tc] keep (tc * 32 + col < 50)
        cb.push @a, 2
        cb.wait @a, k * 2 + 2
      }
      cb.pop @a, 8
    }
  }
}
