// Sparse convolution: voxels, sites, rulebooks, products and pooling.
#pragma once

#include "skerry/conv/autotune.h"
#include "skerry/conv/batch_norm.h"
#include "skerry/conv/gather_gemm_scatter.h"
#include "skerry/conv/rulebook.h"
#include "skerry/conv/sites.h"
#include "skerry/conv/sparse_conv.h"
#include "skerry/conv/sparse_dense.h"
#include "skerry/conv/sparse_max_pool.h"
#include "skerry/conv/sparse_pool.h"
#include "skerry/conv/voxelize.h"
#include "skerry/tensor.h"
