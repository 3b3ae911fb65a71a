set(for_both_platforms nms.cc overlap.cc points_in_boxes.cc read_boxes.cc top_scores.cc)
skerry_device_sources(${for_both_platforms})

skerry_add_part(boxes
  SOURCES ${for_both_platforms} cpu/suppress.cc cpu/top_scores.cc
  USES core iterator op_support
  LIBRARIES skerry_cuda_runtime)
skerry_dense_kernels(boxes CUDA cuda/suppress.cu DISPATCH ${for_both_platforms})
