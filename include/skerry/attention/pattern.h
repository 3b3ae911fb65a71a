// The plan of sparse attention and its parts: which keys each query attends to.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <variant>

#include "skerry/base/api.h"
#include "skerry/base/dims.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

namespace attention {
class Plan;
}

/// The most rows, and the most columns, of all members of a pattern together.
inline constexpr int64_t kMaxPatternSide = int64_t{1} << 28;

/// The most entries that may be listed one by one, and the most runs of a window or of blocks.
inline constexpr int64_t kMaxPatternRuns = INT32_MAX;

/// The entries of a matrix whose rows are queries and whose columns are keys. Per-entry arrays are
/// [..., nnz], in the order in which the entries were given; row by row for masks, windows and
/// blocks. Columns may be unsorted or repeated, and each entry is an edge of its own.
///
/// Leading axes of the arguments give a batch of members with equally many entries, such as one
/// for each batch and head. Building checks and copies the arguments, and waits for the context's
/// stream. Edges, CSR and ranges on a GPU are planned there, with one wait.
///
/// Immutable and cheap to copy. Any thread may use it, on any device.
class SKERRY_API Pattern {
 public:
  using Extent = std::array<int64_t, 2>;  ///< Rows, then columns.

  /// `offsets` is [..., rows + 1] and `columns` is [..., nnz], both int32 or int64. Each member's
  /// offsets start at 0. `shape` is [rows, columns], which the leading axes may precede.
  static Pattern from_csr(const Context& context, const Tensor& offsets, const Tensor& columns,
                          const Dims& shape);

  /// Both are [..., nnz], int32 or int64.
  static Pattern from_edges(const Context& context, const Tensor& rows, const Tensor& columns,
                            const Dims& shape);

  /// Row i has the columns from starts[i] up to, but not including, ends[i]. Like a window, it
  /// takes no memory for each entry.
  static Pattern from_ranges(const Context& context, const Tensor& starts, const Tensor& ends,
                             int64_t columns);

  /// `mask` is [..., rows, columns]: bool, or numbers that are all 0 or 1.
  static Pattern from_dense(const Context& context, const Tensor& mask);

  /// Each element of the mask `layout` stands for a block. A `shape` cuts the last blocks short.
  static Pattern blocks(const Context& context, const Tensor& layout, Extent block_size,
                        const Dims& shape = {});

  /// Query i attends to the keys from i - left to i + right. Global tokens attend to all and are
  /// attended to by all, except that `right` = 0 keeps the whole pattern causal.
  static Pattern sliding_window(int64_t n, int64_t left, int64_t right,
                                const Dims& global_tokens = {});

  // Declaring these leaves no move, so that a handle is never empty.
  Pattern(const Pattern&) = default;
  Pattern& operator=(const Pattern&) = default;

  const Dims& batch_shape() const;  ///< Empty if all batches and heads share the pattern.
  int64_t num_rows() const;
  int64_t num_columns() const;
  int64_t nnz() const;  ///< Of one member.

  struct Edges {
    Tensor rows;
    Tensor columns;
  };

  /// int64 [..., nnz] each, in the order of per-entry arrays.
  Edges edges(const Context& context) const;

  /// The first op on a device divides the entries between tiles and lists, and the first backward
  /// op transposes them. This does both now.
  void prepare(const Context& context) const;

  /// The share of the entries that the context's device computes in dense tiles.
  double tiled_fraction(const Context& context) const;

  /// One line for people.
  std::string summary() const;

  struct Window {
    int64_t left;
    int64_t right;
    Dims global_tokens;
  };
  struct Blocks {
    Tensor layout;  ///< bool, read-only, on the CPU.
    Extent block_size;
  };

  /// The arguments of a window or of blocks. Any other pattern is rebuilt from its `edges`.
  using Recipe = std::variant<std::monostate, Window, Blocks>;
  const Recipe& recipe() const;

  /// For kernels.
  const std::shared_ptr<const attention::Plan>& plan() const { return plan_; }

 private:
  explicit Pattern(std::shared_ptr<const attention::Plan> plan) : plan_(std::move(plan)) {}

  std::shared_ptr<const attention::Plan> plan_;
};

}  // namespace skerry
