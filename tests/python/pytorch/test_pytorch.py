import numpy as np
import pytest
import torch

import braze
from support import add_model, fails

# About 50 ms of a GPU's clock: work that was queued without regard to it would overtake it.
DELAY_CYCLES = 100_000_000


@braze.jit
def axpy(x, y):
    return 2 * x + y


@pytest.fixture
def add(tmp_path, cuda):
    return braze.load(add_model(tmp_path), cuda)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.int64])
def test_tensors_go_in_and_come_back(device, dtype):
    x = torch.arange(24, device=device.name).reshape(4, 6).to(dtype)
    for view in (x, x.T, x[1:, ::2], x[0].expand(3, 6), x[:0], x[1, 2]):
        torch.testing.assert_close(axpy(view, view), 3 * view, check_stride=False)


def test_booleans_go_in_and_come_back(device):
    x = torch.tensor([True, False], device=device.name)
    assert torch.equal(braze.jit(lambda x: ~x)(x), ~x)


def test_memory_is_shared_both_ways(tmp_path, device):
    x, z = torch.randn(2, 2, 4, device=device.name)
    result = braze.load(add_model(tmp_path), device).run({"x": x, "y": x}, {"z": z})["z"]
    assert torch.from_dlpack(result).data_ptr() == z.data_ptr()
    assert torch.equal(z, x + x)


def test_a_gradient_is_not_lost_in_silence():
    x = torch.nn.Parameter(torch.ones(3))
    with fails("detach"):
        axpy(x, x)
    assert axpy(x.detach(), x.detach()).tolist() == [3, 3, 3]


def test_a_tensor_without_plain_memory_is_named():
    for x in (torch.ones(3).to_sparse(), torch.ones(3, device="meta")):
        with fails("argument 1", "cannot be shared"):
            axpy(x, x)


def test_work_goes_on_the_current_stream(cuda):
    x = torch.zeros(1000, device="cuda")
    axpy(x, x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY_CYCLES)
        x += 1
        assert axpy(x, x).sum().item() == 3000


def test_a_result_is_ordered_on_the_stream_that_takes_it(add):
    x = torch.zeros(2, 4, device="cuda")
    add.run({"x": x, "y": x})
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY_CYCLES)
        x += 1
        z = add.run({"x": x, "y": x})["z"]
    with torch.cuda.stream(torch.cuda.Stream()):
        assert torch.from_dlpack(z).sum().item() == 16


def test_a_program_is_captured_in_a_graph(add):
    x, z = torch.zeros(2, 2, 4, device="cuda")
    add.run({"x": x, "y": x}, {"z": z})
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        add.run({"x": x, "y": x}, {"z": z})
    for value in (1, 2):
        x.fill_(value)
        graph.replay()
        assert z.sum().item() == 16 * value


def test_a_function_is_captured_in_a_graph(cuda):
    x = torch.zeros(1000, device="cuda")
    axpy(x, x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = axpy(axpy(x, x), x)
    for value in (1, 2):
        x.fill_(value)
        graph.replay()
        assert y.sum().item() == 7000 * value


def test_a_kernel_takes_tensors_on_the_current_stream(cuda):
    kernel = cuda.compile("__global__ void add(float* x, float a) { x[threadIdx.x] += a; }", "add")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY_CYCLES)
        x = torch.ones(32, device="cuda")
        kernel.launch(braze.grid(1, 32), x, np.float32(2))
        assert x.sum().item() == 96
