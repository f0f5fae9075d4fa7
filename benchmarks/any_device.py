"""Times the large fused workloads on any of Braze's devices, against its own rate of copying.

PyTorch makes the inputs and checks the results, on an NVIDIA GPU if there is one.
"""

import argparse
import functools
import re
import statistics
from collections.abc import Callable

import torch

import braze
from measure import COPIED_BYTES, as_list, byte_count, check, wait_for_best_variants
from workloads import WORKLOADS

# Twenty microseconds on an H100.
LARGE_BYTES = 61e6
CALLS = 10


def seconds(call: Callable[[], object], stream: braze.Stream) -> float:
    """The median of five runs of calls, after one that fills the allocator."""
    events = []
    for _ in range(6):
        for _ in range(CALLS):
            call()
        events.append(stream.record())
    return statistics.median(map(braze.Event.seconds_since, events[1:], events)) / CALLS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", help="opencl:0, for example")
    parser.add_argument("pattern", nargs="?", default="", help="chooses cases: 'softmax|rope 8x'")
    arguments = parser.parse_args()

    wait_for_best_variants()
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    device, host = braze.Device(arguments.device), braze.Device("cpu")
    block = device.zeros((COPIED_BYTES,), braze.u8)
    rate = 2 * COPIED_BYTES / seconds(lambda: device.tensor(block), device.default_stream)
    print(f"{device.description}, as {device.name}, copies {rate / 1e9:.0f} GB/s", flush=True)

    shares = []
    for workload in WORKLOADS:
        function = workload.jit()
        for shape in workload.shapes:
            label = f"{workload.name} {'x'.join(map(str, shape))}"
            if not re.search(arguments.pattern, label):
                continue
            inputs = workload.inputs(*shape)
            moved = byte_count(inputs) + byte_count(as_list(workload.pytorch(*inputs)))
            if moved < LARGE_BYTES:
                continue

            call = functools.partial(function, *(device.tensor(x.cpu()) for x in inputs))
            results = (torch.from_dlpack(host.tensor(y)) for y in as_list(call()))
            check(workload, inputs, [y.to(inputs[0].device) for y in results])
            time = seconds(call, device.default_stream)
            shares.append(moved / rate / time)
            print(f"{label:32}{1e6 * time:9.1f} us {shares[-1]:5.0%}", flush=True)

    mean = statistics.geometric_mean(shares)
    print(f"{mean:.1%} of the copy rate in geometric mean over {len(shares)} cases")


if __name__ == "__main__":
    main()
