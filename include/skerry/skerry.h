// The whole public API. Each header here is one family, and the folder of its name has the parts.
#pragma once

#include "skerry/attention.h"
#include "skerry/boxes.h"
#include "skerry/conv.h"
#include "skerry/dense.h"
#include "skerry/network.h"
#include "skerry/nn.h"
#include "skerry/points.h"
#include "skerry/rows.h"
#include "skerry/runtime.h"
#include "skerry/version.h"
