set(for_both_platforms padding.cc peak.cc row_kernels.cc scan.cc)
skerry_device_sources(${for_both_platforms})

skerry_add_part(nn
  SOURCES
    chains.cc
    file.cc
    graph.cc
    integer_graph.cc
    layers.cc
    levels.cc
    lower.cc
    cpu/map.cc
    memory_plan.cc
    model.cc
    network.cc
    parameters.cc
    parse_graph.cc
    parse_sites.cc
    quantize.cc
    queued_run.cc
    reach.cc
    run.cc
    safetensors.cc
    tables.cc
    tensor_store.cc
    weights.cc
    workspace.cc
    ${for_both_platforms}
  USES core conv iterator
  LIBRARIES skerry_cuda_runtime skerry_json)
skerry_dense_kernels(nn LOOPS cpu/map.cc DISPATCH padding.cc scan.cc)
