// Test data as doubles, whatever the dtype and the device of the tensor that holds it.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <functional>
#include <random>
#include <vector>

#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::testing {

using Values = std::vector<double>;
using Random = std::mt19937_64;

inline constexpr std::array kRealDtypes{DType::kFloat32, DType::kFloat64, DType::kFloat16,
                                        DType::kBFloat16};

/// From `lowest` to `highest`, both included.
int64_t random_int(Random& random, int64_t lowest, int64_t highest);

/// Normal values that `dtype` holds exactly.
Values random_values(Random& random, int64_t count, DType dtype);

/// For the real dtypes, bool, int32 and int64.
Tensor upload(const Context& context, const Values& values, const Dims& shape,
              DType dtype = DType::kFloat32);
Values download(const Tensor& tensor);

/// For int32 and int64 tensors.
Tensor upload_indices(const Context& context, const Dims& values, const Dims& shape,
                      DType dtype = DType::kInt32);
Dims download_indices(const Tensor& tensor);

enum class Layout : uint8_t { kPadded, kTransposed, kReversed, kUnaligned };
inline constexpr std::array kOddLayouts{Layout::kPadded, Layout::kTransposed, Layout::kReversed,
                                        Layout::kUnaligned};

/// The same values in new memory with an odd layout. The gaps hold NaNs.
Tensor relaid(const Context& context, const Tensor& tensor, Layout layout);

/// The relative L2 error that results of `dtype` may have.
double promised_error(DType dtype);

/// Whether the relative L2 error is within the promise for the tensor's dtype, or `tolerance`.
::testing::AssertionResult is_close(const Tensor& actual, const Values& expected,
                                    double tolerance = 0);

/// Calls `body` under every SIMD target that the processor has; just once for a GPU.
void for_each_simd_target(const Device& device, const std::function<void()>& body);

/// Expects `run` to give the same bits with every tiling, and on the CPU with 1, 2 and 3 threads.
/// Returns its result.
Tensor same_bits_every_way(const Device& device, const std::function<Tensor()>& run);

}  // namespace skerry::testing
