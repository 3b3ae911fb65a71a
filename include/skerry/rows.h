// Row-sparse training: embeddings, hierarchical softmax and optimisers.
#pragma once

#include "skerry/rows/class_tree.h"
#include "skerry/rows/embedding.h"
#include "skerry/rows/gradient_norm.h"
#include "skerry/rows/hsigmoid.h"
#include "skerry/rows/optimizers.h"
#include "skerry/rows/selected_rows.h"
#include "skerry/tensor.h"
