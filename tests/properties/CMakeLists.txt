skerry_add_test(properties
  SOURCES
    attention_calls.cc
    call.cc
    conv_calls.cc
    dense_calls.cc
    properties_test.cc
    row_calls.cc
    scarcity.cc
    tamper.cc
  LIBRARIES skerry_op_test_support skerry::attention skerry::linalg skerry::network skerry::optim
            skerry::reduce)
target_include_directories(properties_test PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(properties_test PRIVATE SKERRY_HAS_VENDOR_LIBRARIES=$<BOOL:${SKERRY_CUDA}>)
