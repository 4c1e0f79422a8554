"""Computes 3x3 convolutions by Winograd's F(2x2, 3x3), which needs 16 multiplications where they had 36.

A *tile* of 2x2 results is `Aᵀ [Σ (G g Gᵀ) ⊙ (Bᵀ d B)] A`, for a filter `g` and a *patch* `d` of 4x4 pixels, summed over
the channels. That sum is a matmul of tiles by filters at each of 16 *points*.

The method multiplies pixels by taps that the program does not pair them with, and relies on those products to cancel.
A huge one would absorb the result, and an Inf would leave a NaN. So each result is compared with the size that such
products can have, and one that is too small or too large to trust is computed again as the program states it.
"""
