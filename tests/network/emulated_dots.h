#pragma once

#include "simd/integer_gemm.h"

namespace skerry::testing {

// The current SIMD target's kernel with a plain loop for x86's vpdpbusd, and for Arm's sdot.
simd::IntegerKernel with_emulated_vnni(bool signed_codes);
simd::IntegerKernel with_emulated_sdot(bool signed_codes);

}  // namespace skerry::testing
