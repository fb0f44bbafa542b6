// RUN: tkc opt %s -p double-buffer --remarks

tile.kernel @k for n150 precision default {
  tile.tensor @x input <bf16[32, 32]> tiled in dram
  tile.program @p grid 1x1 fidelity HiFi2 dst bf16 {
    // ERR: `deep` holds 3 blocks of 4 tiles
    // CHECK: cb.buffer @deep of 12 bf16{{$}}
    cb.buffer @deep of 4 bf16 depth 3

    // ERR: `once` is not deepened
    // CHECK: cb.buffer @once of 1 bf16{{$}}
    cb.buffer @once of 1 bf16
    tile.thread reader { noc.read 1x1 @x[0, 0] -> @once[0] }
  }
}
