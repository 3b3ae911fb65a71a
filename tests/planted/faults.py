"""Mistakes to plant in the CUDA code. In a replacement, `$` is true while that one is on."""

from typing import NamedTuple


class Fault(NamedTuple):
    kind: str
    test: str  # The program that must fail.
    file: str
    right: str  # It occurs once in the file.
    wrong: str


def skipped(kind, test, file, statement, before="", after=""):
    """Leaves a statement out. What stands before or after it tells it from its like."""
    return Fault(
        kind, test, file, before + statement + after, f"{before}if (!$) {statement}{after}"
    )


def changed(kind, test, file, context, right, wrong):
    """Replaces the expression `right` within `context`."""
    return Fault(kind, test, file, context, context.replace(right, f"($ ? {wrong} : {right})", 1))


CONV, ATTENTION = "src/ops/conv/cuda/", "src/ops/attention/cuda/"
PIPELINE, TILES = CONV + "pipeline.cuh", ATTENTION + "tile_kernel.cuh"
CORES, INTEGER = CONV + "tensor_cores.cuh", CONV + "integer_product.cu"
FRAGMENTS, REDUCE = ATTENTION + "fragments.cuh", "include/skerry/cuda/reduce.cuh"
BARRIER, SYNC, WARP = "missing barrier", "__syncthreads();", "__syncwarp();"
WAIT, LANE, BOUND = "missing async wait", "wrong fragment lane", "off-by-one bound"
RACE, HOST, STREAM = "race between blocks", "host pointer in a struct", "wrong stream"
VOTE = "__syncthreads_or(loader.met_excess() ? 1 : 0)"
OTHER_STREAM = "Context(Stream(context.device()))"

FAULTS = [
    skipped(BARRIER, "conv", PIPELINE, SYNC),
    skipped(BARRIER, "conv", PIPELINE, WARP, after="\n#pragma unroll 1"),
    skipped(BARRIER, "conv", PIPELINE, WARP, after="\n    if (half == 0)"),
    skipped(BARRIER, "conv", CONV + "outer_kernel.cuh", SYNC),
    changed(BARRIER, "network", INTEGER, VOTE, VOTE, "int{loader.met_excess()}"),
    skipped(BARRIER, "attention", TILES, SYNC),
    skipped(BARRIER, "attention", FRAGMENTS, WARP, after="\n    const int chunk"),
    skipped(BARRIER, "attention", ATTENTION + "softmax.cu", SYNC, after="\n    value = by"),
    skipped(BARRIER, "attention", ATTENTION + "softmax.cu", SYNC, after="\n    return value"),
    skipped(BARRIER, "dense", REDUCE, SYNC, after="\n      if (lane < half)"),
    skipped(WAIT, "conv", PIPELINE, "cuda::async_copy_wait<kAhead - 1>();"),
    skipped(WAIT, "conv", PIPELINE, "cuda::async_copy_commit();"),
    skipped(WAIT, "attention", TILES, "cuda::async_copy_wait<0>();"),
    skipped(WAIT, "attention", TILES, "cuda::async_copy_commit();", after="\n    }"),
    changed(LANE, "conv", CORES, "Shape::warp_row() + lane % 16", "lane % 16", "lane % 8"),
    changed(LANE, "conv", CORES, "lane / 8 % 2 * 8", "lane / 8 % 2", "lane / 16"),
    changed(
        LANE, "conv", CORES, "k + Shape::lane() % 4,", "Shape::lane() % 4", "Shape::lane() / 8"
    ),
    changed(
        LANE, "network", INTEGER, "k + lane / 8 % 2 * kChunkBytes", "lane / 8 % 2", "lane / 16"
    ),
    changed(LANE, "attention", FRAGMENTS, "lane() % 4 * 2; }", "lane() % 4", "3 - lane() % 4"),
    changed(LANE, "attention", FRAGMENTS, "value, 2));", "2", "4"),
    changed(BOUND, "conv", CONV + "row_kernel.cuh", "step >= end_", "end_", "end_ + 1"),
    changed(
        BOUND, "conv", CONV + "outer_kernel.cuh", "< pairs_left)", "pairs_left", "pairs_left + 1"
    ),
    changed(BOUND, "conv", CONV + "join.cu", "+ kRunLength,", "kRunLength", "kRunLength - 1"),
    changed(BOUND, "conv", CONV + "factor.cu", "first + e < source", "first + e", "first + e - 1"),
    changed(BOUND, "attention", FRAGMENTS, "&& row < end &&", "row < end", "row <= end"),
    changed(
        BOUND, "attention", ATTENTION + "gather.cuh", ">= job.teams)", "job.teams", "job.teams + 1"
    ),
    changed(
        BOUND, "attention", ATTENTION + "strip_walk.cuh", "> next ? column", "next", "next - 1"
    ),
    changed(BOUND, "dense", REDUCE, "lane > 0 || output >=", "output", "output - 1"),
    Fault(
        RACE,
        "conv",
        CONV + "tiles.cu",
        "atomicOr(&masks[",
        "if ($) masks[pairs.targets[pair]] |= mark; else atomicOr(&masks[",
    ),
    Fault(
        RACE,
        "conv",
        CONV + "tiles.cu",
        "atomicOr(&steps[step].bits,",
        "if ($) steps[step].bits |= Step::of(offset, slot % kSlotsPerTile / kSlotsPerBand).bits;"
        "else atomicOr(&steps[step].bits,",
    ),
    Fault(
        RACE,
        "conv",
        CONV + "counts.cu",
        "if (counts[i] != 0) atomicAdd(",
        "if ($) *total += counts[i]; else atomicAdd(",
    ),
    Fault(
        RACE,
        "attention",
        ATTENTION + "division.cu",
        "  atomicAdd(reinterpret_cast",
        "if ($) ++*counter; else atomicAdd(reinterpret_cast",
    ),
    Fault(RACE, "dense", REDUCE, "+ piece] = state", "+ ($ ? piece / 2 : piece)] = state"),
    Fault(
        HOST,
        "conv",
        CONV + "join.cu",
        "  const Blocks blocks{",
        "const std::vector<int32_t> host(places.size());"
        "if ($) join.places = const_cast<int32_t*>(host.data()); const Blocks blocks{",
    ),
    Fault(
        HOST,
        "conv",
        CONV + "row_product.cu",
        "  if (tiles.is_mirrored) {",
        "const std::vector<double> host(job.columns);"  # Zeros, which change no result.
        "if ($ && !epilogue.residual) job.residual = {const_cast<double*>(host.data()), 0};"
        "if (tiles.is_mirrored) {",
    ),
    changed(
        HOST,
        "attention",
        "src/ops/attention/plan.cc",
        "if (context.device().type() == DeviceType::kCpu) return",
        "context.device().type() == DeviceType::kCpu",
        "true",
    ),
    changed(
        STREAM, "conv", CONV + "tiles.cu", "(context, keys, rows, bits)", "context", OTHER_STREAM
    ),
    changed(STREAM, "conv", CONV + "tiles.cu", "(context.stream(), tiles", "context", OTHER_STREAM),
    skipped(
        STREAM,
        "attention",
        ATTENTION + "gpu_plan.cc",
        "by_column.readiness.wait(context);",
    ),
    changed(STREAM, "conv", CONV + "factor.cu", '(context, "pad rows"', "context", OTHER_STREAM),
    changed(
        STREAM,
        "attention",
        ATTENTION + "backward.cu",
        "(context, kOp, row_",
        "context",
        OTHER_STREAM,
    ),
]
