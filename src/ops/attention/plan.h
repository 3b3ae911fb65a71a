// What a `Pattern` holds: its runs, and for each device that has used it, their layouts.
#pragma once

#include <cstdint>
#include <memory>

#include "base/lazy.h"
#include "ops/attention/layout.h"
#include "ops/attention/runs.h"
#include "skerry/attention/pattern.h"

namespace skerry::attention {

enum class Lines : uint8_t { kRows, kColumns };

/// A kernel that has no tiles for its arguments asks for a layout that lists every entry.
enum class Engines : uint8_t { kTilesAndLists, kListsOnly };

struct PatternShape {
  Dims batch;
  int64_t members;
  int64_t rows;
  int64_t columns;
};

class Plan : public PatternShape {
 public:
  Plan(PatternShape shape, Runs stored, Pattern::Recipe made_from = {});
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan();

  // These are made on first use, in the calling thread, and last as long as the plan. For a GPU
  // that first call waits for the context's stream, after which any stream may read them.
  const EntryOrder& order(const Context& context) const;
  const Layout& layout(const Context& context, Lines lines,
                       Engines engines = Engines::kTilesAndLists) const;

  const Runs runs;
  const int64_t nnz;
  const Pattern::Recipe recipe;

 private:
  struct OnDevice;
  const OnDevice& on_device(const Context& context) const;

  std::unique_ptr<Lazy<OnDevice>> first_device_;
};

}  // namespace skerry::attention
