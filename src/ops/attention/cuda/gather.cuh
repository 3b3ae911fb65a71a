// A team of lanes walks one line, tiles and list, and each lane sums one chunk of the result.
// A result wider than a warp's chunks is cut into strips, each with a team of its own.
//
// A `Pass` says what to do with the entries. It has
//   Operands, Sums, kLines
//   kResidentBlocks        the most that fit a multiprocessor without spilling registers
//   Pass(operands, seat)
//   visit(sums, batch)     adds a batch of entries
//   finish(sums)           writes the line's results
#pragma once

#include <cstdint>
#include <numeric>
#include <string_view>
#include <type_traits>
#include <utility>

#include "ops/attention/cuda/cursor.cuh"
#include "ops/attention/cuda/jobs.cuh"
#include "ops/cuda/launch.cuh"

namespace skerry::attention::gpu {

inline constexpr int kGatherThreads = 128;

/// float32 is summed in runs of so many batches, since one running sum would drift past its
/// promised accuracy on a line with many tiles.
inline constexpr int kBatchesPerRun = 64;

/// One chunk of each of four rows, or zeros for those outside `live`.
template <class Source, class Index>
__device__ __forceinline__ Each<uint4> load_each(const Source& from, const Each<Index>& rows,
                                                 unsigned live, int chunk) {
  return each([&](int i) { return has_bit(live, i) ? from.load(rows[i], chunk) : uint4{}; });
}

/// This lane's part of own[line]·others[neighbours[i]].
template <class T>
__device__ __forceinline__ Each<Wide<T>> partial_dots(const Team& team, const ChunkedRows<T>& own,
                                                      int32_t line, const ChunkedRows<T>& others,
                                                      const Each<int32_t>& neighbours,
                                                      unsigned live) {
  Each<Wide<T>> sums{};
  team.for_each_chunk(own.chunks, [&](int chunk) {
    const Each<uint4> chunks = load_each(others, neighbours, live, chunk);
    const auto share = Share<T>::of(own.load(line, chunk));
    sums = each([&](int i) { return share.add_dot(Share<T>::of(chunks[i]), sums[i]); });
  });
  return sums;
}

/// Adds weights[i] × a chunk of from[rows[i]]. Weights outside `live` are zero.
template <class T, class Source, class Index>
__device__ __forceinline__ void add_rows(Share<T>& sum, int chunk, const Each<Wide<T>>& weights,
                                         const Source& from, const Each<Index>& rows,
                                         unsigned live) {
  if (chunk >= from.chunks) return;
  const Each<uint4> chunks = load_each(from, rows, live, chunk);
#pragma unroll
  for (int i = 0; i < kBatch; ++i) sum.add(weights[i], Share<T>::of(chunks[i]));
}

/// Where a lane works.
struct Seat {
  Slice slice;
  int32_t line;
  int chunk;  ///< Of the result. The lane at 0 writes the line's scalars.
  Team team;
};

/// The first two launches sum what was cut off long lines, and the last finishes all lines.
enum class Phase : uint8_t { kParts, kPieces, kLines };

template <class Operands>
struct GatherJob {
  Operands operands;
  Route route;
  Handover handover;
  Records pieces;  ///< [slices, most_pieces]
  Phase phase;
  int64_t tasks;  ///< Lines of parts, pieces or lines, in a slice.
  int64_t strips;
  int abreast;  ///< Slices whose teams share a warp: with one pattern, they never diverge.
  int64_t teams;
};

template <class T, class Pass>
__device__ __forceinline__ void walk(const Pass& pass, Cursor<Pass::kLines>& cursor,
                                     typename Pass::Sums& sums) {
  while (cursor.has_more()) {
    if constexpr (std::is_same_v<T, float>) {
      typename Pass::Sums run;
#pragma unroll 1
      for (int i = 0; i < kBatchesPerRun && cursor.has_more(); ++i) pass.visit(run, cursor.next());
      sums.merge(run);
    } else {
      pass.visit(sums, cursor.next());
    }
  }
}

template <class T, class Pass>
__global__ void __launch_bounds__(kGatherThreads, Pass::kResidentBlocks)
    gather_kernel(const __grid_constant__ GatherJob<typename Pass::Operands> job) {
  const Route& route = job.route;
  const Layout& layout = route.layout;
  const Team team(route.lanes);
  if (team.index() >= job.teams) return;
  const auto task = static_cast<int32_t>(team.index() / job.abreast % job.tasks);
  const int64_t sweep = team.index() / job.abreast / job.tasks;
  const int64_t target = sweep / job.strips * job.abreast + team.index() % job.abreast;
  const auto chunk = static_cast<int>(sweep % job.strips * team.size + team.rank);
  const Slice first = Slice::at(route.slices, target * route.group);

  int32_t line = task;
  const Piece* piece = nullptr;
  if (job.phase == Phase::kPieces) {
    const int32_t* starts = layout.piece_starts + first.member(route.slices) * layout.lines;
    if (starts[0] + task >= starts[layout.lines]) return;
    piece = &layout.pieces[starts[0] + task];
    line = piece->line;
  } else if (job.phase == Phase::kParts) {
    piece = layout.part_of(first.member(route.slices), task / kTile);
    if (piece == nullptr) return;
    line = piece->line * kTile + task % kTile;
    const uint8_t* is_summed = job.handover.part_is_summed;
    if (line >= layout.lines || (is_summed != nullptr && is_summed[target * job.tasks + task] != 0))
      return;
  }

  typename Pass::Sums sums;
  const auto merge = [&](const Records& from, int64_t record) {
    typename Pass::Sums other;
    other.load(from, record, chunk);
    sums.merge(other);
  };
  bool walks_tiles = job.phase == Phase::kLines && layout.num_tiles > 0;
  if (const Handover& tiles = job.handover; walks_tiles && tiles.is_summed != nullptr &&
                                            tiles.is_summed[target * layout.lines + line] != 0) {
    if (tiles.records.data == nullptr) return;
    sums.load(tiles.records, target * layout.lines + line, chunk);
    walks_tiles = false;
  }
  const auto heads = static_cast<uint32_t>(Pass::kLines == Lines::kRows ? 1 : route.group);
#pragma unroll 1
  for (uint32_t head = 0; head < heads; ++head) {
    const Slice slice{first.batch, first.head + head};
    const int32_t member = slice.member(route.slices);
    const int64_t stacked = member * layout.lines + line;
    Cursor<Pass::kLines> cursor(layout, member, line, route.needs_entries);
    if (job.phase == Phase::kParts) {
      cursor.add_part(*piece);
    } else if (job.phase == Phase::kPieces) {
      cursor.add_list(piece->first, piece->count);
    } else if (layout.is_hub(stacked)) {
      const int64_t origin =
          slice.index(route.slices) * layout.most_pieces - layout.piece_starts[stacked - line];
#pragma unroll 1
      for (int32_t i = layout.piece_starts[stacked]; i < layout.piece_starts[stacked + 1]; ++i)
        merge(job.pieces, origin + i);
    } else {
      const int64_t start = layout.list_starts[stacked];
      cursor.add_list(start, layout.list_starts[stacked + 1] - start);
    }
    const int64_t block = member * layout.blocks + line / kTile;
    if (job.phase == Phase::kLines && layout.is_long_strip(block)) {
      const int64_t origin = slice.index(route.slices) * layout.most_parts -
                             layout.part_starts[member * layout.blocks];
#pragma unroll 1
      for (int32_t i = layout.part_starts[block]; i < layout.part_starts[block + 1]; ++i)
        merge(job.handover.parts, (origin + i) * kTile + line % kTile);
    } else if (walks_tiles) {
      cursor.add_tiles();
    }
    walk<T>(Pass(job.operands, {slice, line, chunk, team}), cursor, sums);
  }
  if (job.phase != Phase::kLines) {
    sums.save(job.phase == Phase::kParts ? job.handover.parts : job.pieces,
              first.afresh().index(route.slices) * job.tasks + task, chunk);
  } else {
    Pass(job.operands, {first, line, chunk, team}).finish(sums);
  }
}

template <class T, class Pass>
void queue_gather(const Context& context, std::string_view name, const Route& route,
                  const typename Pass::Operands& operands, Handover handover = {}) {
  constexpr int kVectors = Pass::Sums::kVectors;
  Records pieces = Records::shaped(kVectors, route.width);
  const auto memory = allocate<Wide<T>>(
      context, pieces, kVectors > 0 ? route.slices.count() * route.layout.most_pieces : 0);
  Buffer<std::byte> parts;
  if (handover.parts.data == nullptr) {
    handover.parts = Records::shaped(kVectors, route.width);
    parts = allocate<Wide<T>>(
        context, handover.parts,
        kVectors > 0 ? route.slices.count() * route.layout.most_parts * kTile : 0);
  }
  const int64_t strips = kVectors > 0 ? ceil_div(route.width, route.lanes * kPerChunk<T>) : 1;
  for (const auto& [phase, tasks] : {std::pair{Phase::kParts, route.layout.most_parts * kTile},
                                     {Phase::kPieces, route.layout.most_pieces},
                                     {Phase::kLines, route.layout.lines}}) {
    Route covered = route;
    if (phase != Phase::kLines) covered.group = 1;
    const int64_t targets = route.slices.count() / covered.group;
    const GatherJob<typename Pass::Operands> job{
        .operands = operands,
        .route = covered,
        .handover = handover,
        .pieces = pieces,
        .phase = phase,
        .tasks = tasks,
        .strips = strips,
        .abreast = static_cast<int>(std::gcd(targets, kWarpSize / route.lanes)),
        .teams = targets * strips * tasks};
    launch_blocks(context, name, gather_kernel<T, Pass>,
                  {ceil_div(job.teams, kGatherThreads / route.lanes), kGatherThreads}, job);
  }
}

}  // namespace skerry::attention::gpu
