// RUN: not tkc opt %s --split-input-file

// ERR: error: {{.*}}a buffer holds at least one tile
cb.buffer @a of 0 bf16

// -----
// ERR: error: {{.*}}only 32-bit data is unpacked directly
cb.buffer @a of 1 bf16 direct

// -----
// ERR: error: {{.*}}`col - row < 1` is not a limit on the lanes
cb.zero_padding 1x1 @a[0] keep (col - row < 1)

// -----
// ERR: error: {{.*}}there is no buffer @inptu; did you mean `input`
tile.kernel @k for n150 precision default {
  tile.program @p grid 1x1 fidelity HiFi2 dst bf16 {
    cb.buffer @input of 1 bf16
    cb.pop @inptu, 1
  }
}

// -----
// ERR: error: {{.*}}@a must be declared once
tile.kernel @k for n150 precision default {
  tile.program @p grid 1x1 fidelity HiFi2 dst bf16 {
    cb.buffer @a of 1 bf16
    cb.buffer @a of 2 bf16
  }
}

// -----
// ERR: error: {{.*}}`k` is not defined here
tile.kernel @k for n150 precision default {
  tile.program @p grid 1x1 fidelity HiFi2 dst bf16 {
    cb.buffer @a of 1 bf16
    cb.wait @a, k
  }
}
