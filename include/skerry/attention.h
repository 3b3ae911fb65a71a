// Patterns, and attention and products over them.
#pragma once

#include "skerry/attention/pattern.h"
#include "skerry/attention/pattern_ops.h"
#include "skerry/attention/sparse_attention.h"
#include "skerry/tensor.h"
