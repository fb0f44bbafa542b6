builtin.module {
  tile.kernel @k for n150 precision default schedule "schedule _ version 1 { grid 2x2; stage y { block M = 2 } }" {
    tile.tensor @x input <bf16[M=64, 64]> tiled in dram
    tile.tensor @at input <i32[64]> flat in l1
    tile.tensor @y output <bf16[64, 64]> tiled in shards 1x2 on 2x1
    tile.tensor @h.state temporary <f32[64, 64]> tiled in dram
    tile.tensor @h.next temporary <f32[64, 64]> tiled in dram
    tile.parameter @eps = 1.0e-05
    tile.stage @tensors {
      %0 = tile.load @x : !tile.tensor<bf16[M=64, 64]>
      %1 = tile.view %0[d.1, (d.0 floordiv 2)] : !tile.tensor<bf16[M=64, 64]> -> !tile.tensor<bf16[64, 64]>
      %2 = tile.hadamard : !tile.tensor<bf16[64, 64]>
      %3 = tile.matmul %1, %2 pieces [3, 2] : !tile.tensor<bf16[64, 64]>, !tile.tensor<bf16[64, 64]> -> !tile.tensor<f32[64, 64]>
      %4 = tile.reduce add(%3) over [0] : !tile.tensor<f32[64, 64]> -> !tile.tensor<f32[1, 64]>
      %places = tile.composite argmax(%3) over [0] : !tile.tensor<f32[64, 64]> -> !tile.tensor<i32[1, 64]>
      %best = tile.largest signed %places : !tile.tensor<i32[1, 64]> -> !tile.tensor<i32[32, 64]>
      %5 = tile.insert %4 into %3 at [5, 0] step [1, 1] : !tile.tensor<f32[1, 64]>, !tile.tensor<f32[64, 64]> -> !tile.tensor<f32[64, 64]>
      %6 = tile.iota 63 - d.0 : !tile.tensor<i32[64]>
      %7 = tile.gather %5[%6] : !tile.tensor<f32[64, 64]>, !tile.tensor<i32[64]> -> !tile.tensor<f32[64, 64]>
      %updated = tile.scatter %7 into %5 with %6 : !tile.tensor<i32[64]> at [0, 0] step [0, 1] : !tile.tensor<f32[64, 64]>, !tile.tensor<f32[64, 64]> -> !tile.tensor<f32[64, 64]>
      %8 = tile.scalar (mul @eps -2.5) : !tile.tensor<f32[]>
      tile.loop parallel i in blocks 64 {
        %9 = tile.view %7[d.0 + i, d.1] : !tile.tensor<f32[64, 64]> -> !tile.tensor<f32[i of 64, 64]>
        %10 = tile.map add(%9, %8) : !tile.tensor<f32[i of 64, 64]>, !tile.tensor<f32[]> -> !tile.tensor<f32[i of 64, 64]>
        tile.store %10 -> @y[i, 0] : !tile.tensor<f32[i of 64, 64]>
      }
      %11 = tile.scan last [(add @s0 @x0), (add @s0 @x0)] of %3, %4 along 0 for 64 backwards : !tile.tensor<f32[64, 64]>, !tile.tensor<f32[1, 64]> -> !tile.tensor<f32[1, 64]>
    }
    tile.rounds (t to 1000 swapping @h.state @h.next) {
      %12 = tile.load @h.state : !tile.tensor<f32[64, 64]>
      tile.store %12 -> @h.next[0, 0] : !tile.tensor<f32[64, 64]>
    }
    tile.program @blocks grid 2x1 fidelity HiFi2 dst f32 {
      %13 = tile.for k to 2 -> !tile.block<2x2 bf16> {
        %14 = tile.read @x[k, tc] keep (tc * 32 + col < 60) via (reader depth 2 first batch 2 unlinked) : !tile.block<1x2 bf16>
        tile.yield %14 : !tile.block<1x2 bf16>
      }
      %15 = tile.pick %13[core_x * 2 + tc] : !tile.block<2x2 bf16> -> !tile.block<1x2 bf16>
      %16 = tile.constant 3.0 : !tile.block<1x2 i32>
      %17 = tile.read_elements @x[lookup.0, tc * 32 + col] with %16 : !tile.block<1x2 i32> via (reader depth 2 each) -> !tile.block<1x2 bf16>
      %18 = tile.fold maximum(%17) over rows : !tile.block<1x2 bf16> -> !tile.block<1x2 f32>
      %total = tile.combine add(%18) over cols packed : !tile.block<1x2 f32> -> !tile.block<1x1 f32>
      %19 = tile.group by 1x2 -> !tile.block<1x2 bf16> {
        %20 = tile.flip %15 : !tile.block<1x2 bf16> -> !tile.block<1x2 bf16>
        %21 = tile.spread %20 over cols : !tile.block<1x2 bf16> -> !tile.block<1x2 bf16>
        %22 = tile.mask %21 keep (row < 20) else -inf : !tile.block<1x2 bf16> -> !tile.block<1x2 f32>
        %23 = tile.convert %22 : !tile.block<1x2 f32> -> !tile.block<1x2 bf16>
        tile.yield %23 : !tile.block<1x2 bf16>
      }
      tile.write %19 -> @y[core_x, tc] via (writer depth 2 first) : !tile.block<1x2 bf16>
      %24 = tile.read @x[1, tc] within [0, 2, 0, 40] via (reader depth 2 first) : !tile.block<1x2 bf16>
      %25 = tile.slice %15, %24 flipped from 2 step 1 : !tile.block<1x2 bf16>, !tile.block<1x2 bf16> -> !tile.block<1x2 bf16>
      %26 = tile.butterflies %18 radix 2 : !tile.block<1x2 f32> -> !tile.block<1x2 f32>
      %27 = tile.read table @at[0, 0] via (reader depth 2 first) : !tile.block<1x1 i32>
      %sorted = tile.keep_largest %27, %27 : !tile.block<1x1 i32>, !tile.block<1x1 i32> -> !tile.block<1x1 i32>
      %28 = tile.read_elements @at[0, lookup.0] held with %16, %27 : !tile.block<1x2 i32>, !tile.block<1x1 i32> below [32] by_row lanes 32x1 via (reader depth 2 first) -> !tile.block<1x2 i32>
      %29 = tile.pick %24[0] : !tile.block<1x2 bf16> -> !tile.block<1x1 bf16>
      %30 = tile.multiply %29, %24 terms 32 : !tile.block<1x1 bf16>, !tile.block<1x2 bf16> -> !tile.block<1x2 f32>
      %sum = tile.pairwise add(%24, %29 rows cols) : !tile.block<1x2 bf16>, !tile.block<1x1 bf16> -> !tile.block<1x2 f32>
      %peak = tile.pool %24, %29 over cols : !tile.block<1x2 bf16>, !tile.block<1x1 bf16> -> !tile.block<1x1 f32>
      %base = tile.flip %sum : !tile.block<1x2 f32> -> !tile.block<1x2 f32>
      %more = tile.onto %sum, %base : !tile.block<1x2 f32>, !tile.block<1x2 f32> -> !tile.block<1x2 f32>
      %positive = tile.rectify %sum : !tile.block<1x2 f32> -> !tile.block<1x2 bf16>
      %31 = tile.shuffle %24[31 - row, tc * 32 + col] lanes 32x20 via (writer depth 2 first) : !tile.block<1x2 bf16> -> !tile.block<1x2 bf16>
      %32 = tile.scan_rows [@s0, (mul @s0 @x0)] of %18, %26 for 20 : !tile.block<1x2 f32>, !tile.block<1x2 f32> -> !tile.block<1x2 f32>
      %33 = tile.choose %18 keep (row < 20) else %26 : !tile.block<1x2 f32>, !tile.block<1x2 f32> -> !tile.block<1x2 f32>
    }
    tile.launch @again = @blocks with (@x[]) for (@x[])
    tile.program @device grid 2x1 fidelity HiFi4 dst bf16 threaded {
      tile.thread reader {
        tile.if (core_x eq 0, (core_y mod 2) ne min(core_x, core_y)) {
          noc.flush
        } else {
          noc.write_barrier
        }
      }
    }
  }
}
