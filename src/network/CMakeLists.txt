set(ops
  affine.cc
  argmax.cc
  batch_index.cc
  cells.cc
  box_list.cc
  candidates.cc
  concat.cc
  decode_anchors.cc
  decode_centers.cc
  dense.cc
  field.cc
  groups.cc
  indexed.cc
  inputs.cc
  listed.cc
  map.cc
  map_windows.cc
  masks.cc
  merge_sites.cc
  nms.cc
  patches.cc
  pools.cc
  product.cc
  prune.cc
  select_boxes.cc
  sparse_add.cc
  stages.cc
  windows.cc)
list(TRANSFORM ops PREPEND ops/)

# `Network::label` is a method, so scans are of the same part.
set(scan
  adjust.cc call.cc detect.cc groups.cc label.cc placement.cc settings.cc table.cc tiles.cc
  voxelizer.cc)
list(TRANSFORM scan PREPEND ../scan/)

# What describes a graph, and has no loop over a tensor's elements. So it is built for size.
skerry_add_part(graph
  SOURCES
    format/file.cc format/graph_json.cc format/replace_file.cc format/safetensors.cc
    format/upgrade.cc
    graph/attributes.cc graph/graph.cc graph/json_fields.cc graph/op.cc graph/operands.cc
    graph/reach.cc
    passes/decode_codes.cc passes/drop_unused.cc passes/evaluate_where_read.cc passes/fuse.cc
    passes/schedule.cc passes/share_rulebooks.cc
  USES core
  LIBRARIES skerry_json)
if(CMAKE_CXX_FLAGS_RELEASE MATCHES -O3)
  target_compile_options(skerry_graph_objects PRIVATE $<$<CONFIG:Release>:-Os>)
endif()

set(sources
  format/checksum.cc format/weights.cc
  layers/layers.cc layers/parameters.cc
  passes/calibration.cc passes/code_range.cc passes/integer_graph.cc passes/magnitudes.cc
  passes/plan_memory.cc passes/real_graph.cc
  run/arena.cc run/executor.cc run/faint.cc run/frame.cc run/model.cc run/outputs.cc run/peak.cc
  run/queued_run.cc run/setup.cc run/tensor_store.cc run/workspace.cc
  network.cc tables.cc
  ${ops} ${scan})

# A file that has a loop for both platforms is compiled as CUDA when the build has it.
set(for_both_platforms)
foreach(source ${sources})
  file(STRINGS ${source} has_loop REGEX "SKERRY_HOST_DEVICE")
  if(has_loop)
    list(APPEND for_both_platforms ${source})
  endif()
endforeach()
skerry_device_sources(${for_both_platforms})

skerry_add_part(network
  SOURCES ${sources}
  USES boxes core conv elementwise graph iterator maps points rowwise
  LIBRARIES skerry_cuda_runtime skerry_json)
skerry_dense_kernels(network DISPATCH ${for_both_platforms})
