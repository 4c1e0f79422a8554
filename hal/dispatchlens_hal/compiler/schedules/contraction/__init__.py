"""The schedule for sums of products, `C[m, n] += A[m, k] * B[k, n]`: matmuls in any layout, and convolutions.

The names are those of BLIS, where `m` counts rows, `n` columns, and `k` the steps of the sum, which is its depth:

- A *register tile* of `mr` rows by `nr` columns of C stays in vector registers along the sum. The loop that
  accumulates one tile is the *micro-kernel*.
- B is *packed*: copied into *panels* that are `nr` columns wide, in the order in which the micro-kernel reads them.
- A *block* of B, `kc` deep and `nc` wide, is packed at once and stays in L2. At most `mc` rows pass over it.

A is read an element at a time where it lies, so a convolution needs no im2col. It is packed only if it must be
computed or converted. Rows go in *strips*, and after each strip an *epilogue* does what the nest does with the sums,
such as adding a bias, and stores the results.
"""
