// addr is an elementwise op on m, x as a column and y as a row.
#include "ops/linalg/addr.h"

#include <array>
#include <cmath>
#include <string>

#include "base/check.h"
#include "ops/iterator/map.h"
#include "skerry/dense/linalg.h"
#include "tensor/layout.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

constexpr std::string_view kAddr = "addr";

std::string text_of(const Scalar& number) {
  if (number.dtype() == DType::kBool) return number.integer() != 0 ? "true" : "false";
  if (number.dtype() == DType::kInt64) return std::to_string(number.integer());
  const std::complex<double> value = number.value();
  if (number.dtype() == DType::kFloat64) return fmt::format("{:#}", value.real());
  return fmt::format("{}{:+}j", value.real(), value.imag());
}

bool is_in_range(const Scalar& number, DType dtype) {
  if (dtype == DType::kBool) return true;
  const Scalar held = dense::rounded_to(dtype, number);
  if (kind_of(dtype) == DTypeKind::kInteger) {
    // A negative coefficient is the way to subtract in uint8.
    const bool subtracts = dtype == DType::kUInt8 && number.integer() > -256;
    return held.integer() == number.integer() || (subtracts && number.integer() < 0);
  }
  return std::isinf(held.value().real()) == std::isinf(number.value().real()) &&
         std::isinf(held.value().imag()) == std::isinf(number.value().imag());
}

void check_coefficient(std::string_view name, const Scalar& number, DType dtype) {
  const DTypeKind kind = kind_of(dtype);
  std::string_view need;
  if (number.dtype() == DType::kBool && kind != DTypeKind::kBool) {
    need = "a number other than a bool";
  } else if (kind <= DTypeKind::kInteger && kind_of(number.dtype()) > DTypeKind::kInteger) {
    need = "an integer";
  } else if (kind == DTypeKind::kFloat && number.value().imag() != 0) {
    need = "real";
  }
  if (!need.empty()) {
    fail<TypeError>(kAddr, "{} must be {} for a result of {}, got {}", name, need, name_of(dtype),
                    text_of(number));
  }
  if (!is_in_range(number, dtype)) {
    fail(kAddr, "{} must be in the range of {}, got {}", name, name_of(dtype), text_of(number));
  }
}

}  // namespace

Tensor addr(const Context& context, const Tensor& m, const Tensor& x, const Tensor& y,
            const AddrOptions& options) {
  const Arguments arguments(kAddr, context);
  arguments.check("x", x, 1);
  arguments.check("y", y, 1);
  if (!dense::is_host_number(context, m)) arguments.check_device("m", m.device());
  const Dims shape{x.size(), y.size()};
  if (!broadcasts_to(m.shape(), shape)) {
    fail(kAddr, "m must broadcast to shape {}, got {}", shape, m.shape());
  }
  const DType dtype = promote_types(m.dtype(), promote_types(x.dtype(), y.dtype()));
  check_coefficient("beta", options.beta, dtype);
  check_coefficient("alpha", options.alpha, dtype);

  // In place of an ignored m stands the number that changes no sum: -0 keeps the sign of a 0.
  const bool ignores_m = dense::rounded_to(dense::wide_dtype(dtype), options.beta).value() == 0.0;
  const Scalar nothing = kind_of(dtype) < DTypeKind::kFloat ? Scalar(false) : Scalar(-0.0);
  const Tensor column = x.as_strided({x.size(), 1}, {x.strides()[0], 0});
  const std::array<Operand, 3> inputs{ignores_m ? Operand(nothing) : Operand(m), column, y};
  const detail::MapKernel kernel = visit_platform(context, [&](auto on) {
    return dense::addr_kernel(on, dtype, ignores_m ? Scalar(1) : options.beta, options.alpha);
  });
  return dense::run_promoted(
      context, {kAddr, inputs, dtype, if_present(options.out), {"m", "x", "y"}}, dtype, kernel);
}

}  // namespace skerry
