# The references, and the helpers that compare tensors with them.
add_library(skerry_op_test_support STATIC
  ../reference/attention.cc
  ../reference/conv.cc
  ../reference/dense.cc
  ../reference/rows.cc
  ../support/values.cc)
target_include_directories(skerry_op_test_support PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(skerry_op_test_support PUBLIC skerry_test_support)

skerry_add_test(conv
  SOURCES
    conv/batch_norm_test.cc
    conv/cases_test.cc
    conv/channels_test.cc
    conv/gather_gemm_scatter_test.cc
    conv/pool_and_dense_test.cc
    conv/rulebook_test.cc
    conv/sites_test.cc
    conv/sparse_conv_test.cc
    conv/voxelize_test.cc
  LIBRARIES skerry_op_test_support skerry::conv)
if(SKERRY_HAS_CUDA)
  skerry_device_sources(conv/cuda_test.cu)
  set_property(SOURCE conv/cuda_test.cu APPEND PROPERTY INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/src)
  target_sources(conv_test PRIVATE conv/cuda_test.cu)
  target_link_libraries(conv_test PRIVATE skerry_cuda_runtime)
endif()

add_subdirectory(dense)

skerry_add_test(rows
  SOURCES rows/embedding_test.cc rows/hsigmoid_test.cc rows/optimizers_test.cc
  LIBRARIES skerry_op_test_support skerry::optim)

skerry_add_test(geometry SOURCES boxes_test.cc points_test.cc
  LIBRARIES skerry_op_test_support skerry::boxes skerry::points)

skerry_add_test(tuning SOURCES tuning_test.cc LIBRARIES skerry::op_support)
target_include_directories(tuning_test PRIVATE ${PROJECT_SOURCE_DIR}/src)

skerry_add_test(attention
  SOURCES
    attention/cases_test.cc
    attention/graphs.cc
    attention/pattern_ops_test.cc
    attention/pattern_test.cc
    attention/sparse_attention_test.cc
  LIBRARIES skerry_op_test_support skerry::attention)
target_include_directories(attention_test PRIVATE ${PROJECT_SOURCE_DIR}/src)
if(SKERRY_HAS_CUDA)
  skerry_device_sources(attention/cuda_test.cu)
  target_sources(attention_test PRIVATE attention/cuda_test.cu attention/gpu_plan_test.cc)
  target_link_libraries(attention_test PRIVATE skerry_cuda_runtime)
endif()

# The longest starts first, or it would end alone.
set_tests_properties(conv PROPERTIES COST 1)
