"""Each stated limit is refused before any work or memory in proportion to the input."""

import pytest

from processes import script

# `many` makes an array of any shape out of one element.
PRELUDE = """
import resource
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 2**28,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (5, 5))
def many(*shape, dtype=np.float32): return np.broadcast_to(np.zeros((), dtype), shape)
def ids(*shape): return many(*shape, dtype=np.int64)
"""

PAST_A_LIMIT = {
    "sk.Rulebook.submanifold(ids(1, 6), (3,) * 5, 3)": "4",
    "sk.Rulebook.submanifold(ids(1, 4), (2**21,) * 3, 3)": "2^63",
    "sk.Rulebook.submanifold(ids(1, 4), (99,) * 3, 33)": "32768",
    "sk.Rulebook.submanifold(ids(2**31, 4), (9,) * 3, 3)": "2147483647",
    "sk.Rulebook.regular(ids(1, 2), (9,), 3, stride=2**31)": "2147483647",
    "sk.voxelize(many(2**31, 3), 1)": "214748364",
    "sk.voxelize(many(1, 3), 1e-10, (0, 0, 0, 1, 1, 1))": "cells",
    "sk.dense_to_sparse(many(1, 1, 2**31))": "214748364",
    "sk.gather_gemm_scatter(many(1, 1), many(1, 1), a_rows=ids(2**31))": "214748364",
    "sk.Pattern.sliding_window(2**28 + 1, 1, 1)": "268435456",
    "sk.Pattern.from_edges(ids(1), ids(1), (1, 2**28 + 1))": "268435456",
    "sk.Pattern.from_edges(ids(2**31), ids(2**31), (1, 1))": "2147483647",
    "sk.SelectedRows(ids(2**31), many(2**31, 1), 1)": "214748364",
    "sk.embedding(ids(2**31), many(1, 1))": "214748364",
    "sk.ClassTree.balanced(2**30 + 1)": "1073741825",
    "sk.asarray(many(1)).reshape((1,) * 65)": "64",
}


@pytest.mark.parametrize("call", PAST_A_LIMIT)
@pytest.mark.slow
def test_input_past_a_limit_is_refused_at_once(call):
    code = f"{PRELUDE}try: {call}\nexcept ValueError as error: print(error)"
    assert PAST_A_LIMIT[call] in script(code).stdout
