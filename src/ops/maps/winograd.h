// 3×3 windows on the CPU by Winograd's F(4×4, 3×3): 36 products for a tile of 16 cells, not 144.
#pragma once

#include <memory>

#include "ops/conv/kernels.h"
#include "ops/maps/pairing.h"

namespace skerry::maps {

/// [strip][36][words][the strip's width], where a word is a float32, or two int16 for codes.
struct WinogradWeight {
  int64_t width_at(int64_t column) const;
  int64_t start_of(int64_t column) const;

  int64_t depth;
  int64_t columns;
  int64_t words;
  int64_t strip;
  Tensor data = {};
};

/// Null if tiles cannot take that weight, or would gain nothing.
std::shared_ptr<const WinogradWeight> winograd_weight(const Context& context,
                                                      const conv::Packed& packed);

/// Whether the window is 3×3 on neighbouring cells, moves by one, and is padded with zeros.
bool fits_tiles(const Window& window);

/// `conv::multiply_rows` through such a window, without `after_tile`. Codes get the very same
/// result. Returns the number of products of a row and a matrix.
int64_t multiply_in_tiles(const Context& context, const Pairing& pairing,
                          const WinogradWeight& weight, const conv::RowProduct& product);

}  // namespace skerry::maps
