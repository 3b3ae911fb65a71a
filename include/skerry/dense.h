// Tensors, with their elementwise ops, reductions and linear algebra.
#pragma once

#include "skerry/dense/copy.h"
#include "skerry/dense/elementwise.h"
#include "skerry/dense/linalg.h"
#include "skerry/dense/operand.h"
#include "skerry/dense/print.h"
#include "skerry/dense/promotion.h"
#include "skerry/dense/reductions.h"
#include "skerry/dense/shape.h"
#include "skerry/iterator.h"
#include "skerry/tensor.h"
