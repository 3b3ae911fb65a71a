// Checked coordinates as sorted keys, on either platform.
#pragma once

#include <cstdint>
#include <string_view>

#include "ops/conv/geometry.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::conv {

/// The rows of a sparse tensor in the order of their keys. A row's place in it is its position.
struct Sites {
  int64_t size() const { return keys.size(); }

  // For sites on the CPU.
  int32_t row_at(int64_t position) const {
    return rows.size() > 0 ? rows.data()[position] : static_cast<int32_t>(position);
  }
  bool repeats_at(int64_t position) const {
    return position > 0 && keys.data()[position] == keys.data()[position - 1];
  }

  Buffer<uint64_t> keys;  ///< By position. Rows with one key are in ascending order.
  Buffer<int32_t> rows;   ///< By position; empty if the rows came strictly ascending.
  int64_t batches = 0;    ///< One more than the highest batch index.

  /// On a GPU: the last keys may be `kNone`, and only the device knows how many. Such rows have no
  /// pairs. Work on padded sites never waits, and its plans only go forward.
  bool is_padded = false;
};

/// Asks for padded sites, at most `capacity`. Their true number goes to `*count`, on the device.
struct Room {
  int64_t capacity = 0;
  int64_t* count = nullptr;
};

/// `Sites` for kernels.
struct SiteView {
  static SiteView of(const Sites& sites) {
    return {sites.keys.data(), sites.rows.data(), static_cast<int32_t>(sites.size())};
  }

  SKERRY_HOST_DEVICE int32_t row_at(int64_t position) const {
    return rows != nullptr ? rows[position] : static_cast<int32_t>(position);
  }

  /// The first position whose key is not below `key`, or `size`.
  SKERRY_HOST_DEVICE int32_t first_from(uint64_t key) const {
    if (size == 0) return 0;
    int32_t first = 0;
    for (int32_t span = size; span > 1; span -= span / 2)
      first += keys[first + span / 2 - 1] < key ? span / 2 : 0;
    return first + (keys[first] < key ? 1 : 0);
  }

  /// The lowest-numbered row of a site, or -1.
  SKERRY_HOST_DEVICE int32_t find(uint64_t key) const {
    const int32_t position = first_from(key);
    return position < size && keys[position] == key ? row_at(position) : -1;
  }

  const uint64_t* keys;
  const int32_t* rows;
  int32_t size;
};

/// Checks the dtype, shape and device of `coords`.
void check_coords(std::string_view op, const Context& context, const Tensor& coords, int ndim);

/// `coords` has passed `check_coords` and is packed. Throws `IndexError` for a site outside the
/// grid or past `last_batch`. Waits for the stream once, or twice with `Duplicates::kRaise`.
Sites sort_sites(std::string_view op, const Context& context, const Tensor& coords,
                 const Grid& grid, int64_t last_batch, Duplicates duplicates);

/// The same from each row's key, which is below `limit`. Waits.
Sites sort_keys(const Context& context, Buffer<uint64_t> keys, int64_t limit);

/// Whether two rows have the same coordinates. It may wait.
bool has_repeats(const Context& context, const Sites& sites);

/// The distinct values among `keys`, each a site of `batches` × `grid` or else `kNone`. Waits,
/// unless there is `room`.
Sites distinct_sites(const Context& context, Buffer<uint64_t> keys, const Grid& grid,
                     int64_t batches, const Room& room = {});

/// The coordinates of the sites by position, -1 for padding. Throws if they do not fit `dtype`.
Tensor coords_of(std::string_view op, const Context& context, const Sites& sites, const Grid& grid,
                 DType dtype);

/// Makes each row's number its position. Returns the old row at each position, or nothing if no
/// row has moved and none repeats. Waits.
Buffer<int32_t> renumber(const Context& context, Sites& sites);

/// Those rows of packed coordinates.
Tensor take_coords(const Context& context, const Tensor& coords, const Buffer<int32_t>& rows);

/// The work of `sparse_to_dense`, with packed features and into a tensor of zeros.
void write_to_dense(std::string_view op, const Context& context, const Tensor& features,
                    const Sites& sites, const Tensor& dense, bool channels_first);

}  // namespace skerry::conv
