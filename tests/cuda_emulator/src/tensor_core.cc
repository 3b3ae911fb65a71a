// ldmatrix and mma: gathers a warp's operands for the functions in lane_math.h.
#include <cstring>

#include "block.h"
#include "emulator/lane_math.h"
#include "shared_memory.h"

namespace skerry::emulator {
namespace {

constexpr unsigned kWholeWarp = 0xFFFFFFFF;

template <class Slot>
void gather_whole_warp(void* const* slots, Slot** lanes) {
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    if (slots[lane] == nullptr) die_in_kernel("mma and load_matrix need all 32 lanes of the warp");
    lanes[lane] = static_cast<Slot*>(slots[lane]);
  }
}

template <MmaType kType>
void combine_mma(void* const* slots) {
  MmaRegisters* lanes[kWarpLanes];
  gather_whole_warp(slots, lanes);
  multiply_accumulate(kType, lanes);
}

template <bool kSignedA>
void combine_integer_mma(void* const* slots) {
  IntegerMmaRegisters* lanes[kWarpLanes];
  gather_whole_warp(slots, lanes);
  multiply_accumulate(kSignedA, lanes);
}

struct MatrixLoad {
  const uint16_t* row;
  uint32_t* out;
  int count;
  bool transposed;
};

void combine_matrix_load(void* const* slots) {
  MatrixLoad* lanes[kWarpLanes];
  gather_whole_warp(slots, lanes);
  const uint16_t* rows[kWarpLanes];
  for (int lane = 0; lane < kWarpLanes; ++lane) rows[lane] = lanes[lane]->row;
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    const MatrixLoad& load = *lanes[lane];
    if (load.count != lanes[0]->count || load.transposed != lanes[0]->transposed) {
      die_in_kernel("a warp's lanes called different forms of load_matrix");
    }
    for (int matrix = 0; matrix < load.count; ++matrix) {
      load.out[matrix] = matrix_fragment(rows + 8 * matrix, lane, load.transposed);
    }
  }
}

}  // namespace

void warp_mma(MmaType type, float* c, const uint32_t* a, const uint32_t* b) {
  if (kCapability < 80 && type != MmaType::kFloat16) die_in_kernel("this mma needs sm_80");
  MmaRegisters registers{{a[0], a[1], a[2], a[3]}, {b[0], b[1]}, {c[0], c[1], c[2], c[3]}};
  const Combine combine = type == MmaType::kFloat16    ? combine_mma<MmaType::kFloat16>
                          : type == MmaType::kBfloat16 ? combine_mma<MmaType::kBfloat16>
                                                       : combine_mma<MmaType::kTf32>;
  warp_collective(kWholeWarp, combine, &registers);
  std::memcpy(c, registers.c, sizeof(registers.c));
}

void warp_integer_mma(bool signed_a, int32_t* c, const uint32_t* a, const uint32_t* b) {
  IntegerMmaRegisters registers{{a[0], a[1], a[2], a[3]}, {b[0], b[1]}, {c[0], c[1], c[2], c[3]}};
  warp_collective(kWholeWarp, signed_a ? combine_integer_mma<true> : combine_integer_mma<false>,
                  &registers);
  std::memcpy(c, registers.c, sizeof(registers.c));
}

void warp_load_matrices(uint32_t* out, int count, bool transposed, const void* row) {
  if (reinterpret_cast<uintptr_t>(row) % 16 != 0 || !SharedMemory::current().contains(row)) {
    die_in_kernel("a row given to load_matrix is misaligned or outside shared memory");
  }
  MatrixLoad load{static_cast<const uint16_t*>(row), out, count, transposed};
  warp_collective(kWholeWarp, combine_matrix_load, &load);
}

}  // namespace skerry::emulator
