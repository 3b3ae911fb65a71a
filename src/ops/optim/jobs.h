// What each kernel of the optimisers is given. They run as those of ops/gather/work.h do.
#pragma once

#include <cstdint>
#include <type_traits>
#include <variant>

#include "ops/gather/views.h"
#include "ops/gather/work.h"
#include "ops/platform.h"

namespace skerry::optim {

/// What a step computes once. It stays on the device, so that the host never waits for a flag.
struct Factors {
  bool skips;
  double gradient;  ///< 1 / grad_scale
  double m;         ///< 1 / (1 - b1^t)
  double root_v;    ///< 1 / √(1 - b2^t)
};

/// One item, which fills in `factors` and counts the step.
struct BeginStep {
  Factors* factors = nullptr;
  const uint8_t* skip_flag = nullptr;  ///< Whether to skip, as a bool or else as a number.
  gather::Reals skip_number = {};
  gather::Reals grad_scale = {};
  double b1 = 0;
  double b2 = 0;
  gather::Reals b1pow = {};  ///< The time, as two powers or else as a count.
  gather::Reals b2pow = {};
  int64_t* step = nullptr;
};

/// An item is a row of a table, or a piece of a dense tensor.
struct Operands {
  const Factors* factors;
  int64_t items;
  int64_t width;
  int64_t size;              ///< Of the parameter. The last piece may be short.
  const int64_t* rows;       ///< The row of each item, unless it is the item's number.
  const int32_t* places;     ///< The same in `g`, where -1 stands for zeros.
  gather::Matrix p;          ///< The master weights, if there are any.
  gather::Matrix rounded_p;  ///< Then the parameter itself.
  bool follows;              ///< Whether that wins where the two disagree.
  gather::Matrix g;
  gather::Matrix m;
  gather::Matrix v;
};

struct Sgd {
  Operands operands;
  double lr;
  double wd;
  double momentum;
  bool nesterov;
};

struct RowwiseAdagrad {
  Operands operands;  ///< `v` has one sum in each row.
  double lr;
  double wd;
  double eps;
};

struct Adam {
  Operands operands;
  double lr;
  double wd_of_gradient;
  double wd_of_update;
  double b1;
  double b2;
  double eps;
};

/// LAMB with a trust ratio for each item.
struct LambRows {
  Adam adam;
};

/// The squared norms of the parameter and of its update.
struct Squares {
  double p;
  double u;
};

struct SquaresList {
  SKERRY_HOST_DEVICE Squares get(int64_t i) const { return {p[i], u[i]}; }
  SKERRY_HOST_DEVICE void set(int64_t i, Squares squares) const {
    p[i] = squares.p;
    u[i] = squares.u;
  }

  double* p;
  double* u;
};

/// LAMB with one trust ratio takes two passes. The first updates the moments.
struct LambMoments {
  Adam adam;
  SquaresList squares;  ///< For each item.
};

/// An item adds up a run of squares.
struct AddSquares {
  static constexpr int64_t kRun = 1024;

  const Factors* factors;
  SquaresList from;
  int64_t count;
  SquaresList to;
};

/// The second computes the update again, which costs less than storing it.
struct LambParameter {
  Adam adam;
  SquaresList total;
};

using Job = std::variant<BeginStep, Sgd, RowwiseAdagrad, Adam, LambRows, LambMoments, AddSquares,
                         LambParameter>;

/// Calls `visitor.operator()<Sum>(kind)` with the job's own type, and that of its arithmetic.
template <class Visitor>
void visit_job(const Job& job, DType sums, Visitor visitor) {
  const auto with_kind = [&]<class Kind>(const Kind& kind) {
    if constexpr (!std::is_same_v<Kind, BeginStep> && !std::is_same_v<Kind, AddSquares>) {
      if (sums == DType::kFloat32) return visitor.template operator()<float>(kind);
    }
    visitor.template operator()<double>(kind);
  };
  std::visit(with_kind, job);
}

/// The dtype of `work` is that of the state.
void launch(OnCpu, const Context& context, const gather::Work& work, const Job& job);
void launch(OnCuda, const Context& context, const gather::Work& work, const Job& job);

}  // namespace skerry::optim
