// RUN: tkc opt %s -p bufferize

tile.kernel @k for n150 precision default {
  tile.tensor @x input <bf16[96, 64]> tiled in dram
  tile.tensor @y output <bf16[128, 64]> tiled in dram
  tile.program @p grid 1x1 fidelity HiFi2 dst bf16 {
    // CHECK: cb.buffer @x of 2 bf16 depth 2
    // CHECK-NEXT: cb.buffer @[[OUT:.*]] of 2 bf16 depth 2
    tile.for i to 4 {
      // The last round is outside `x`.
      // CHECK: tile.thread reader
      // CHECK-NEXT: cb.reserve @x, 2
      // CHECK-NEXT: noc.read 1x2 @x[i, tc] clipped -> @x[tc]
      // CHECK-NEXT: noc.read_barrier
      // CHECK-NEXT: cb.push @x, 2
      %x = tile.read @x[i, tc] via (reader first) {label = "x"} : !tile.block<1x2 bf16>

      // CHECK: cb.wait @x, 2
      // CHECK-NEXT: cb.reserve @[[OUT]], 2
      // CHECK-NEXT: dst.compute 1x2 by 1x2
      // CHECK-NEXT: dst.unpack @x[tc] -> d0
      // CHECK-NEXT: dst.sfpu
      // CHECK: tile.map exp
      // CHECK: dst.pack d0 verbatim -> @[[OUT]][tc]
      // CHECK: cb.push @[[OUT]], 2
      // CHECK-NEXT: cb.pop @x, 2
      %y = tile.group by 1x2 -> !tile.block<1x2 bf16> {
        %e = tile.map exp(%x) : !tile.block<1x2 bf16> -> !tile.block<1x2 bf16>
        tile.yield %e : !tile.block<1x2 bf16>
      }

      // CHECK: tile.thread writer
      // CHECK-NEXT: cb.wait @[[OUT]], 2
      // CHECK-NEXT: noc.write 1x2 @[[OUT]][tc] -> @y[i, tc]{{$}}
      // CHECK-NEXT: noc.flush
      // CHECK-NEXT: cb.pop @[[OUT]], 2
      tile.write %y -> @y[i, tc] via (writer first) : !tile.block<1x2 bf16>
    }
    // CHECK: tile.thread writer
    // CHECK-NEXT: noc.write_barrier
  }
}
