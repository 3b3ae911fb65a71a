// What a built pattern tells about itself.
#include "skerry/attention/pattern.h"

#include <algorithm>
#include <vector>

#include "base/check.h"
#include "ops/attention/plan.h"

namespace skerry {

using attention::Lines;

const Dims& Pattern::batch_shape() const { return plan_->batch; }
int64_t Pattern::num_rows() const { return plan_->rows; }
int64_t Pattern::num_columns() const { return plan_->columns; }
int64_t Pattern::nnz() const { return plan_->nnz; }
const Pattern::Recipe& Pattern::recipe() const { return plan_->recipe; }

Pattern::Edges Pattern::edges(const Context& context) const {
  Dims shape = batch_shape();
  shape.push_back(nnz());
  const Tensor rows = Tensor::empty(Context(), shape, DType::kInt64);
  const Tensor columns = Tensor::empty(Context(), shape, DType::kInt64);
  auto* row_of = rows.mutable_data<int64_t>();
  auto* column_of = columns.mutable_data<int64_t>();
  const attention::Runs& runs = plan_->runs();
  const attention::EntryOrder& order = plan_->order(Context());
  for (int64_t stacked = 0; stacked < runs.stacked_rows(); ++stacked) {
    const int64_t member = stacked / plan_->rows;
    int64_t position = runs.row_starts[stacked];
    for (const attention::Run& run : runs.of_row(stacked)) {
      for (int64_t column = run.column; column < run.end(); ++column) {
        const int64_t place = member * plan_->nnz + order.entry_at(member, position++);
        row_of[place] = stacked - member * plan_->rows;
        column_of[place] = column;
      }
    }
  }
  return {rows.to(context), columns.to(context)};
}

void Pattern::prepare(const Context& context) const {
  plan_->layout(context, Lines::kColumns);
  context.stream().keep_alive(plan_);
}

double Pattern::tiled_fraction(const Context& context) const {
  if (nnz() == 0) return 0;
  const auto listed = static_cast<double>(plan_->layout(context, Lines::kRows).num_listed);
  return 1 - listed / static_cast<double>(plan_->size());
}

std::string Pattern::summary() const {
  std::string text = fmt::format("{} x {}", num_rows(), num_columns());
  if (!batch_shape().empty()) text += fmt::format(" for each of {}", batch_shape());
  if (const auto* window = std::get_if<Window>(&recipe())) {
    text += fmt::format(", window -{}..+{}", window->left, window->right);
    if (const size_t count = window->global_tokens.size(); count > 0) {
      text += fmt::format(" and {} global", count);
    }
  } else if (const auto* blocks = std::get_if<Blocks>(&recipe())) {
    text += fmt::format(", blocks of {}", fmt::join(blocks->block_size, " x "));
  }
  text += fmt::format(", nnz {}", nnz());
  if (nnz() == 0) return text;

  const std::vector<int64_t>& starts = plan_->runs().row_starts;
  int64_t shortest = nnz();
  int64_t longest = 0;
  for (size_t row = 1; row < starts.size(); ++row) {
    shortest = std::min(shortest, starts[row] - starts[row - 1]);
    longest = std::max(longest, starts[row] - starts[row - 1]);
  }
  const auto cells = static_cast<double>(num_rows() * num_columns());
  text += fmt::format(" ({:.3g}% full), {} to {} in a row",
                      100 * static_cast<double>(nnz()) / cells, shortest, longest);
  // Past this, dividing the entries would take too long for a line of text.
  constexpr int64_t kMostToDivide = int64_t{1} << 28;
  if (plan_->size() <= kMostToDivide) {
    text += fmt::format(", {:.0f}% in dense tiles on the CPU", 100 * tiled_fraction(Context()));
  }
  return text;
}

}  // namespace skerry
