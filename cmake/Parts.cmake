# The library is made of parts: the core, and one for each op family. A program in this tree links
# the parts that it uses, and so builds no others.

# What all of the project's own code is compiled with.
add_library(skerry_options INTERFACE)
target_include_directories(skerry_options INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(skerry_options INTERFACE fmt::fmt)
target_compile_options(skerry_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;$<$<BOOL:${SKERRY_WERROR}>:-Werror>>"
  # So that the Python module can drop the functions that only C++ programs call.
  $<$<COMPILE_LANGUAGE:CXX>:-ffunction-sections>
  # Vector loops combine conditions with | and &, to stay free of branches, and `omp simd` is
  # only a hint.
  "$<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-bitwise-instead-of-logical;-Wno-pass-failed>")

# Reading headers and instantiating their templates is most of what a file costs, so the files that
# a target has so far are compiled ten at a time, unless CMAKE_UNITY_BUILD is off. Their private
# names must differ. A file stays apart if it has flags of its own, or if Highway includes it once
# for each target. So do CUDA's, which lets builds with and without it share the others in ccache.
function(skerry_compile_in_batches target)
  if(DEFINED CMAKE_UNITY_BUILD AND NOT CMAKE_UNITY_BUILD)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # GCC takes each file of a batch for a header, where a private type would be a mistake.
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources EXCLUDE REGEX "(^|/)(cuda/|no_)")
  set(count 0)
  foreach(source ${sources})
    file(STRINGS ${source} includes_itself REGEX "hwy/foreach_target.h")
    if(NOT includes_itself)
      math(EXPR batch "${count} / 10")
      math(EXPR count "${count} + 1")
      set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${batch})
    endif()
  endforeach()
endfunction()

# CMake batches neither CUDA files nor those with definitions of their own, and nvcc reads a file's
# headers three times. So a part's .cc files that have device code get batches of ours, and so do
# those that only choose a platform.
function(skerry_batch_cuda_files target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cc$")
  foreach(source ${sources})
    get_property(is_device SOURCE ${source} PROPERTY SKERRY_DEVICE)
    get_property(definitions SOURCE ${source} PROPERTY COMPILE_DEFINITIONS)
    if(is_device)
      list(APPEND device ${source})
    elseif(definitions STREQUAL SKERRY_CUDA_KERNELS)
      list(APPEND dispatch ${source})
    endif()
  endforeach()
  foreach(kind device dispatch)
    if(NOT ${kind})
      continue()
    endif()
    set_source_files_properties(${${kind}} PROPERTIES HEADER_FILE_ONLY ON)
    list(TRANSFORM ${kind} REPLACE ".+" "#include \"${CMAKE_CURRENT_SOURCE_DIR}/\\0\"\n")
    list(JOIN ${kind} "" lines)
    set(batch ${CMAKE_CURRENT_BINARY_DIR}/Unity/${target}_${kind}.cc)
    file(CONFIGURE OUTPUT ${batch} CONTENT "${lines}")
    target_sources(${target} PRIVATE ${batch})
    set_property(SOURCE ${batch} PROPERTY COMPILE_DEFINITIONS SKERRY_CUDA_KERNELS)
    if(kind STREQUAL "device")
      skerry_device_sources(${batch})
    endif()
  endforeach()
endfunction()

# Defines the object library skerry_<name>_objects, and skerry::<name> for programs to link.
# skerry_add_part(<name> SOURCES <file>... [USES <part>...] [LIBRARIES <private library>...])
function(skerry_add_part name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES;LIBRARIES" ${ARGN})
  set(objects skerry_${name}_objects)
  add_library(${objects} OBJECT ${ARG_SOURCES})
  target_include_directories(${objects} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${objects} PUBLIC skerry_options PRIVATE ${ARG_LIBRARIES})
  set_target_properties(${objects} PROPERTIES EXCLUDE_FROM_ALL ON)
  skerry_compile_in_batches(${objects})
  get_target_property(is_batched ${objects} UNITY_BUILD)
  if(SKERRY_HAS_CUDA AND is_batched)
    # Later, since the caller has yet to give the files their definitions.
    cmake_language(EVAL CODE "cmake_language(DEFER CALL skerry_batch_cuda_files ${objects})")
  endif()

  list(TRANSFORM ARG_USES PREPEND skerry::)
  add_library(skerry_${name} INTERFACE)
  add_library(skerry::${name} ALIAS skerry_${name})
  target_sources(skerry_${name} INTERFACE $<TARGET_OBJECTS:${objects}>)
  target_link_libraries(skerry_${name} INTERFACE ${objects} ${ARG_USES})
  set_property(GLOBAL APPEND PROPERTY SKERRY_PARTS skerry::${name})
endfunction()

# With checks on their own variables, unrolled vector kernels take many minutes to compile. Accesses
# to the caller's memory are still checked.
function(skerry_sanitize_lightly)
  if(CMAKE_CXX_FLAGS MATCHES "sanitize=address" AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=undefined
      -fno-sanitize-address-use-after-scope --param=asan-instrumentation-with-call-threshold=0)
  endif()
endfunction()
