if(SKERRY_HAS_CUDA)
  set(cuda_platform
    calls.cc capture.cc cleanup.cc description.cc device.cc fill.cu graph_memory.cc pool.cc stream.cc)
  list(TRANSFORM cuda_platform PREPEND runtime/cuda/)
else()
  set(cuda_platform runtime/no_cuda.cc)
endif()
skerry_device_sources(runtime/cuda/fill.cu tensor/copy_elements.cc)

skerry_add_part(core
  SOURCES
    base/dtype.cc
    base/fork.cc
    runtime/buffer.cc
    runtime/deferred_errors.cc
    runtime/device.cc
    runtime/launch.cc
    runtime/stream.cc
    runtime/transfer.cc
    runtime/cpu/device.cc
    runtime/cpu/parallel.cc
    runtime/cpu/pool.cc
    runtime/cpu/queue.cc
    runtime/cpu/quota.cc
    runtime/cpu/stream.cc
    runtime/diagnostics/hooks.cc
    runtime/diagnostics/leaks.cc
    runtime/diagnostics/races.cc
    runtime/diagnostics/timeline.cc
    runtime/diagnostics/trace.cc
    ${cuda_platform}
    tensor/copy_elements.cc
    tensor/layout.cc
    tensor/operands.cc
    tensor/tensor.cc
    tensor/tiles.cc
    tensor/views.cc
    tensor/walk.cc
  LIBRARIES
    OpenMP::OpenMP_CXX Threads::Threads skerry_cuda_runtime skerry_json skerry_stacktrace ${CMAKE_DL_LIBS})
if(SKERRY_PLAIN_THREADS)
  set_source_files_properties(runtime/cpu/parallel.cc PROPERTIES
    COMPILE_DEFINITIONS SKERRY_PLAIN_THREADS)
endif()

add_subdirectory(runtime/kernels)
add_subdirectory(runtime/libraries)
add_subdirectory(simd)
add_subdirectory(ops)
add_subdirectory(network)
skerry_add_part(onnx SOURCES onnx/network_op.cc USES network)
