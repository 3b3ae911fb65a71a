find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS ${SKBUILD_SABI_COMPONENT})
if(NOT nanobind_ROOT AND NOT nanobind_DIR)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(nanobind CONFIG REQUIRED)

# The stable ABI takes effect from Python 3.12 on.
nanobind_add_module(_core STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS
  bindings/attention.cc
  bindings/batch_norm.cc
  bindings/boxes.cc
  bindings/call.cc
  bindings/conv.cc
  bindings/current.cc
  bindings/dense_call.cc
  bindings/dlpack.cc
  bindings/elementwise.cc
  bindings/getter.cc
  bindings/hsigmoid.cc
  bindings/linalg.cc
  bindings/message.cc
  bindings/module.cc
  bindings/network.cc
  bindings/network_records.cc
  bindings/optim.cc
  bindings/pattern.cc
  bindings/pickle.cc
  bindings/points.cc
  bindings/pool.cc
  bindings/pytorch.cc
  bindings/reductions.cc
  bindings/rows.cc
  bindings/rulebook.cc
  bindings/runtime.cc
  bindings/settings.cc
  bindings/sites.cc
  bindings/tensor.cc
  bindings/views.cc)
skerry_compile_in_batches(_core)
get_property(skerry_parts GLOBAL PROPERTY SKERRY_PARTS)
target_include_directories(_core PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_core PRIVATE ${skerry_parts})
target_link_options(_core PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_property(TARGET _core APPEND PROPERTY LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# The build tree's python/ folder is a working package too, so it can be tested without installing.
set(package ${CMAKE_CURRENT_BINARY_DIR}/skerry)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
add_custom_target(skerry_package ALL
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/skerry ${package})
add_dependencies(skerry_package _core)

nanobind_add_stub(_core_stub INCLUDE_PRIVATE MODULE skerry._core OUTPUT ${package}/_core.pyi
                  PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR} DEPENDS _core skerry_package)

install(TARGETS _core LIBRARY DESTINATION skerry)
install(FILES ${package}/_core.pyi DESTINATION skerry)

# Under its own name, so that a process that has PyTorch too loads one copy, and has one pool of
# threads. auditwheel would rename it.
option(SKERRY_BUNDLE_OPENMP "Put GCC's OpenMP runtime into the package" OFF)
if(SKERRY_BUNDLE_OPENMP)
  file(REAL_PATH ${OpenMP_gomp_LIBRARY} gomp)
  install(FILES ${gomp} DESTINATION skerry RENAME libgomp.so.1)
  set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN)
endif()
