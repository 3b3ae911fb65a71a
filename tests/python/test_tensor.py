"""Tensors, and DLPack in both directions."""

import gc
import time
import weakref

import numpy as np
import pytest
import torch

import skerry as sk


@pytest.mark.parametrize("dtype", list(sk.DType))
def test_every_dtype_crosses_without_a_copy(dtype):
    source = torch.ones(2, 3, dtype=getattr(torch, str(dtype))).T
    tensor = sk.asarray(source)
    assert (tensor.dtype, tensor.shape, tensor.strides) == (dtype, (3, 2), (1, 3))
    assert tensor.dtype is getattr(sk, str(dtype))
    back = torch.from_dlpack(tensor)
    assert (back.data_ptr(), back.dtype, back.stride()) == (source.data_ptr(), source.dtype, (1, 3))


def odd_arrays():
    base = np.arange(12.0).reshape(4, 3)
    unaligned = np.zeros(97, np.uint8)[1:].view(np.float64).reshape(4, 3)
    record = np.zeros((4, 3), [("flag", "u1"), ("value", "f8")])["value"]
    unaligned[:] = record[:] = base
    views = [base[::-1, ::-1], np.asfortranarray(base), np.broadcast_to(base[0], (4, 3)), base[:0]]
    return [*views, unaligned, record, base.astype(">f8"), base.tolist()]


@pytest.mark.parametrize("array", odd_arrays())
def test_odd_layouts_give_what_their_copies_give(array):
    np.testing.assert_array_equal(sk.gather_gemm_scatter(array, np.eye(3)), array)
    np.testing.assert_array_equal(sk.asarray(array), array)


def test_memory_lives_as_long_as_its_last_user():
    source = np.arange(4.0)
    alive = weakref.ref(source)
    view = np.from_dlpack(sk.asarray(source))
    sk.asarray(source).__dlpack__(max_version=(1, 0))  # A capsule that nobody consumes.
    del source
    gc.collect()
    assert alive() is not None
    assert view[3] == 3
    del view
    gc.collect()
    assert alive() is None


@pytest.mark.needs(numpy="2.1")
def test_read_only_data_stays_read_only():
    tensor = sk.asarray(np.broadcast_to(np.arange(3), (3,)))
    assert tensor.read_only
    assert not np.asarray(tensor).flags.writeable
    assert not np.from_dlpack(tensor).flags.writeable
    assert np.from_dlpack(tensor, copy=True).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__(copy=False)
    torch.from_dlpack(tensor.__dlpack__())[0] = 9  # It could not be told, and so got a copy.
    assert np.asarray(tensor).tolist() == [0, 1, 2]


def test_numpy_may_ask_for_a_copy_or_another_dtype():
    source = np.arange(3.0)
    tensor = sk.asarray(source)
    assert np.shares_memory(np.asarray(tensor), source)
    assert not np.shares_memory(np.array(tensor), source)
    assert np.asarray(tensor, np.float32).dtype == np.float32
    assert repr(tensor) == "Tensor([0, 1, 2], dtype=float64, device='cpu')"
    assert np.asarray(sk.asarray(2.5)).shape == ()


def test_a_producer_from_before_dlpack_1_is_understood():
    class Old:
        def __dlpack_device__(self):
            return (1, 0)

        def __dlpack__(self, stream=None):
            return np.arange(3).__dlpack__()

    np.testing.assert_array_equal(sk.asarray(Old()), [0, 1, 2])


def test_what_cannot_cross_says_why():
    with pytest.raises(TypeError, match="x has dtype uint16"):
        sk.asarray(np.zeros(1, np.uint16))
    with pytest.raises(TypeError, match=r"asarray: x must be .*gradient"):
        sk.asarray(torch.ones(1, requires_grad=True))
    with pytest.raises(TypeError, match="NumPy has no bfloat16"):
        np.asarray(sk.asarray(torch.ones(1, dtype=torch.bfloat16)))
    with pytest.raises(ValueError, match="stream must be None on the cpu"):
        sk.asarray([1]).__dlpack__(stream=1)
    with pytest.raises(BufferError, match="DLPack device"):
        sk.asarray([1]).__dlpack__(dl_device=(2, 0))


def test_a_tensor_that_dlpack_would_misdescribe_is_refused():
    with pytest.raises(TypeError, match="conjugate"):
        sk.asarray(torch.tensor([1 + 2j]).conj())
    with pytest.raises(TypeError, match="layout"):
        sk.asarray(torch.eye(2).to_sparse())


def test_pytorchs_modes_and_subclasses_see_a_tensor_cross():
    seen = []

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func.__name__)
            return func(*args, **kwargs or {})

    class Doubling(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        def __dlpack__(self, **options):
            return (self * 2).__dlpack__(**options)

    x = torch.ones(2)
    with Watching():
        sk.asarray(x)
    assert "__dlpack__" in seen
    assert np.asarray(sk.asarray(x.as_subclass(Doubling))).tolist() == [2, 2]


@pytest.mark.parametrize("consume", [np.asarray, np.from_dlpack, torch.from_dlpack])
def test_a_consumer_waits_for_the_stream_that_made_the_tensor(consume):
    source = np.zeros((1, 1))
    with sk.Stream() as stream:
        stream.add_callback(lambda: time.sleep(0.05))
        stream.add_callback(lambda: source.fill(7))
        result = sk.gather_gemm_scatter(source, np.full((1, 1), 3.0))
    assert consume(result)[0, 0] == 21


def test_a_result_in_out_waits_for_the_stream_that_wrote_it():
    out = sk.asarray(np.zeros((1, 1)))
    with sk.Stream() as stream:
        stream.add_callback(lambda: time.sleep(0.05))
        result = sk.gather_gemm_scatter([[2.0]], [[3.0]], out=out)
    assert np.asarray(result)[0, 0] == 6


def test_reading_a_result_raises_the_error_of_its_stream():
    with sk.Stream() as stream:
        stream.add_callback(lambda: 1 / 0)
        result = sk.gather_gemm_scatter([[2.0]], [[3.0]])
    with pytest.raises(ZeroDivisionError):
        np.asarray(result)


def test_an_empty_list_of_rows_is_taken_for_integers():
    assert sk.gather_gemm_scatter([[2.0]], [[3.0]], a_rows=[]).shape == (0, 1)


def test_tensors_move_between_devices(device):
    source = np.arange(6.0).reshape(2, 3).T
    moved = sk.asarray(source, device)
    assert moved.device == sk.find_device(device)
    with sk.Stream(device):
        square = sk.gather_gemm_scatter(moved, moved, form="TN")
    assert torch.from_dlpack(square).tolist() == (source.T @ source).tolist()
    np.testing.assert_array_equal(moved.to("cpu"), source)
