#include "skerry/dense/print.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ostream>
#include <string>
#include <vector>

#include "ops/iterator/convert.h"
#include "skerry/dense/promotion.h"

namespace skerry {
namespace {

constexpr std::string_view kOpening = "Tensor(";
constexpr int64_t kMostElements = 1000;
constexpr int64_t kEdge = 3;
constexpr size_t kLineWidth = 80;

std::string element_text(DType dtype, const Scalar& number) {
  // About as many digits as the dtype has, and no more than a column can bear.
  const int digits = itemsize(real_dtype(dtype)) == 2   ? 4
                     : itemsize(real_dtype(dtype)) == 4 ? 7
                                                        : 10;
  // A NaN's sign means nothing.
  const auto shown = [](double part) { return std::isnan(part) ? std::fabs(part) : part; };
  const std::complex value(shown(number.value().real()), shown(number.value().imag()));
  switch (kind_of(dtype)) {
    case DTypeKind::kBool:
      return number.integer() != 0 ? "True" : "False";
    case DTypeKind::kInteger:
      return std::to_string(number.integer());
    case DTypeKind::kFloat:
      return fmt::format("{:.{}g}", value.real(), digits);
    default:
      return fmt::format("{:.{}g}{:+.{}g}j", value.real(), digits, value.imag(), digits);
  }
}

/// Collects the shown elements and the punctuation between them, and then lines them up.
class Printer {
 public:
  explicit Printer(const Tensor& tensor)
      : ndim_(tensor.ndim()), abridged_(tensor.size() > kMostElements) {
    if (tensor.size() == 0) {
      pending_ = "[]";
    } else if (ndim_ == 0) {
      add_elements(tensor.reshape({1}));
    } else {
      add_axis(tensor);
    }
  }

  std::string text() const {
    size_t width = 0;
    for (const Cell& cell : cells_) width = std::max(width, cell.value.size());
    std::string text(kOpening);
    for (const Cell& cell : cells_) {
      text += cell.before;
      const size_t column = text.size() - (text.rfind('\n') + 1);
      if (text.ends_with(", ") && column + width >= kLineWidth) {
        text.pop_back();
        text += '\n' + std::string(kOpening.size() + ndim_, ' ');
      }
      text += fmt::format("{:>{}}", cell.value, width);
    }
    return text + pending_;
  }

 private:
  struct Cell {
    std::string before;
    std::string value;
  };

  void add_elements(const Tensor& vector) {
    const Tensor host = vector.to(Context());
    for (int64_t i = 0; i < host.size(); ++i) {
      const std::byte* element = host.footprint().data() + i * itemsize(host.dtype());
      if (i > 0) pending_ += ", ";
      cells_.push_back({std::exchange(pending_, {}),
                        element_text(host.dtype(), dense::load_scalar(host.dtype(), element))});
    }
  }

  void add_axis(const Tensor& tensor) {
    const int64_t extent = tensor.shape()[0];
    const bool skips = abridged_ && extent > 2 * kEdge;
    pending_ += '[';
    if (tensor.ndim() == 1) {
      add_elements(tensor.slice(0, {0, skips ? kEdge : extent}));
      if (skips) {
        pending_ += ", ..., ";
        add_elements(tensor.slice(0, {-kEdge}));
      }
    } else {
      const std::string separator = (tensor.ndim() == 2 ? ",\n" : ",\n\n") +
                                    std::string(kOpening.size() + ndim_ - tensor.ndim() + 1, ' ');
      for (int64_t i = 0; i < extent; ++i) {
        if (i > 0) pending_ += separator;
        // With many short axes even the edges are too many.
        if (std::ssize(cells_) >= 2 * kMostElements) {
          pending_ += "...";
          break;
        }
        if (skips && i == kEdge) {
          pending_ += "..." + separator;
          i = extent - kEdge;
        }
        add_axis(tensor.select(0, i));
      }
    }
    pending_ += ']';
  }

  int ndim_;
  bool abridged_;
  std::vector<Cell> cells_;
  std::string pending_;
};

}  // namespace

std::string to_string(const Tensor& tensor) {
  std::string text = Printer(tensor).text();
  if (tensor.size() == 0 || tensor.size() > kMostElements) {
    text += fmt::format(", shape=({}{})", fmt::join(tensor.shape(), ", "),
                        tensor.ndim() == 1 ? "," : "");
  }
  return text +
         fmt::format(", dtype={}, device='{}')", name_of(tensor.dtype()), tensor.device().name());
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  return out << to_string(tensor);
}

}  // namespace skerry
