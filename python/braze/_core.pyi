# Written by scripts/generate_stub.py.

from numpy.typing import DTypeLike, NDArray

from collections.abc import Callable, Mapping, Sequence
import enum
import os
from typing import Any


class ErrorKind(enum.Enum):
    invalid_argument = 0

    not_found = 1

    unsupported = 2

    unavailable = 3

    compile = 4

    out_of_memory = 5

    device = 6

    internal = 7

class DType(enum.Enum):
    def __str__(self) -> str: ...

    boolean = 0

    i8 = 1

    i16 = 2

    i32 = 3

    i64 = 4

    u8 = 5

    u16 = 6

    u32 = 7

    u64 = 8

    f16 = 9

    bf16 = 10

    f32 = 11

    f64 = 12

    f8e4m3 = 13

    f8e5m2 = 14

    @property
    def itemsize(self) -> int: ...

class Variants(enum.Enum):
    background = 0

    wait = 1

    ahead = 2

class Tune(enum.Enum):
    off = 0

    fast = 1

    exhaustive = 2

class Options:
    """
    The settings of the process. Each starts from its BRAZE_ environment variable.
    """

    @property
    def device(self) -> str: ...

    @device.setter
    def device(self, arg: str, /) -> None: ...

    @property
    def cache_dir(self) -> str: ...

    @cache_dir.setter
    def cache_dir(self, arg: str, /) -> None: ...

    @property
    def cache_size(self) -> int: ...

    @cache_size.setter
    def cache_size(self, arg: int, /) -> None: ...

    @property
    def variants(self) -> Variants: ...

    @variants.setter
    def variants(self, arg: Variants, /) -> None: ...

    @property
    def tune(self) -> Tune: ...

    @tune.setter
    def tune(self, arg: Tune, /) -> None: ...

    @property
    def workspace_limit(self) -> int: ...

    @workspace_limit.setter
    def workspace_limit(self, arg: int, /) -> None: ...

    @property
    def seed(self) -> int | None: ...

    @seed.setter
    def seed(self, value: int | None) -> None: ...

    @property
    def replay(self) -> bool | None: ...

    @replay.setter
    def replay(self, arg: bool | None, /) -> None: ...

    @property
    def threads(self) -> int: ...

    @threads.setter
    def threads(self, arg: int, /) -> None: ...

    @property
    def log(self) -> bool: ...

    @log.setter
    def log(self, arg: bool, /) -> None: ...

    @property
    def dump(self) -> str: ...

    @dump.setter
    def dump(self, arg: str, /) -> None: ...

    @property
    def plugins(self) -> list[str]: ...

    @plugins.setter
    def plugins(self, arg: Sequence[str], /) -> None: ...

def options() -> Options:
    """A copy of the current settings."""

def set_options(options: Options) -> None:
    """Replaces the settings for all that is compiled or opened from now on."""

class Stats:
    @property
    def compiles(self) -> int:
        """Kernels that a compiler was run for."""

    @property
    def cache_hits(self) -> int:
        """Kernels that came from the disk cache instead."""

    @property
    def launches(self) -> int: ...

    @property
    def compile_waits(self) -> int:
        """Runs of a program that had to wait for a compiler."""

    @property
    def peak_bytes(self) -> int:
        """The most memory held at once for weights and other tensors."""

    def __repr__(self) -> str: ...

def stats() -> Stats:
    """What this process has done so far, on all devices."""

class Tensor:
    """An array on a device. Other frameworks take it with their from_dlpack."""

    @property
    def dtype(self) -> DType: ...

    @property
    def shape(self, /) -> tuple[int, ...]: ...

    @property
    def device(self) -> Device: ...

    @property
    def stream(self) -> Stream: ...

    @property
    def address(self) -> int:
        """
        Of the first element on the device; 0 where buffers have none, as in OpenCL.
        """

    def wait(self) -> None:
        """
        Returns when the work that writes it is done, and raises if that failed.
        """

    def numpy(self) -> NDArray[Any]:
        """Waits, then gives the same memory if it is the CPU's, or else a copy."""

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]: ...

    def __getstate__(self) -> tuple[str, DType, list[int], bytes]: ...

    def __setstate__(self, arg: tuple[str, DType, Sequence[int], bytes], /) -> None: ...

    def __dlpack_device__(self) -> tuple[int, int]: ...

    def __dlpack__(self, *, stream: int | None = None, max_version: tuple[int, int] | None = None, dl_device: tuple[int, int] | None = None, copy: bool | None = None) -> Any: ...

    def __repr__(self) -> str: ...

class Device:
    def __init__(self, name: str) -> None:
        """
        Opens "cpu", "cuda:0" or "opencl:0". One name always gives the same device.
        """

    @staticmethod
    def best() -> Device:
        """
        The device that BRAZE_DEVICE names; or else the first CUDA or HIP one; or the CPU.
        """

    @property
    def name(self) -> str: ...

    @property
    def description(self) -> str: ...

    @property
    def architecture(self) -> str: ...

    def __str__(self) -> str: ...

    def __repr__(self) -> str: ...

    def __eq__(self, other: object, /) -> bool: ...

    def __hash__(self) -> int: ...

    @property
    def default_stream(self) -> Stream: ...

    def create_stream(self) -> Stream: ...

    def wrap_stream(self, handle: int) -> Stream:
        """The caller's own stream, which must outlive all that uses it."""

    def tensor(self, array: object, *, stream: Stream | None = None) -> Tensor:
        """
        A dense copy on this device of anything with DLPack or the buffer protocol.
        """

    def empty(self, shape: Sequence[int], dtype: DType, *, stream: Stream | None = None) -> Tensor: ...

    def zeros(self, shape: Sequence[int], dtype: DType, *, stream: Stream | None = None) -> Tensor: ...

    def wrap(self, address: int, shape: Sequence[int], dtype: DType) -> Tensor:
        """
        The caller's own dense memory on this device, which must outlive all that uses it.
        """

    def trim(self) -> None:
        """Gives back the device memory that is being kept for reuse."""

    def compile(self, source: str, entry: str, *, defines: Mapping[str, object] = {}, headers: Mapping[str, str] = {}, include_dirs: Sequence[str | os.PathLike] = (), flags: Sequence[str] = ()) -> Kernel:
        """
        Compiles source in the device's own language, or finds it in the cache.
        """

    def compile_file(self, path: str | os.PathLike, entry: str, *, defines: Mapping[str, object] = {}, headers: Mapping[str, str] = {}, include_dirs: Sequence[str | os.PathLike] = (), flags: Sequence[str] = ()) -> Kernel:
        """The same as compile, for a file."""

    def load_binary(self, binary: bytes, symbol: str) -> Kernel:
        """Loads what another compiler made: on CUDA, PTX, a cubin or a fatbin."""

    @property
    def kernels(self) -> KernelPool: ...

class Event:
    def wait(self) -> None: ...

    def seconds_since(self, start: Event) -> float:
        """The device's time from an earlier event to this one. Waits for both."""

class Stream:
    """A queue of work on one device, done in order."""

    @property
    def device(self) -> Device: ...

    @property
    def handle(self) -> int:
        """The vendor's name for it, such as a CUstream."""

    def record(self) -> Event: ...

    def wait(self, event: Event) -> None:
        """Holds this stream's later work back until the event has happened."""

    def synchronize(self) -> None: ...

    def __eq__(self, other: object, /) -> bool: ...

    def __hash__(self) -> int: ...

class Backend:
    """Whether one kind of device can be used here, and why."""

    class Library:
        @property
        def name(self) -> str: ...

        @property
        def found(self) -> bool: ...

        @property
        def detail(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def devices(self) -> list[Device]: ...

    @property
    def problem(self) -> str: ...

    @property
    def libraries(self) -> list[Backend.Library]: ...

def devices() -> list[Device]:
    """Every device that can be opened, the CPU first."""

def backends() -> list[Backend]: ...

def load_plugin(path: str | os.PathLike) -> str:
    """Adds the devices of a plug-in, and returns the name of their back end."""

class Launch:
    """How to launch a kernel. Each method gives a changed copy."""

    def block(self, threads: int | Sequence[int]) -> Launch: ...

    def per_thread(self, elements: int | Sequence[int]) -> Launch: ...

    def cluster(self, blocks: int | Sequence[int]) -> Launch: ...

    def shared_bytes(self, bytes: int) -> Launch: ...

    def on(self, stream: Stream) -> Launch: ...

def elements(x: int, y: int = 1, z: int = 1) -> Launch:
    """A thread for every element, rounded up to whole blocks."""

def grid_stride(x: int, y: int = 1, z: int = 1) -> Launch:
    """No more blocks than the device holds at once: the kernel must loop."""

def grid(blocks: int | Sequence[int], threads: int | Sequence[int]) -> Launch:
    """Exactly these blocks of these threads."""

class Configuration:
    @property
    def grid(self) -> tuple[int, int, int]: ...

    @property
    def block(self) -> tuple[int, int, int]: ...

    @property
    def occupancy(self) -> float: ...

class Trial:
    @property
    def parameters(self) -> dict[str, int]: ...

    @property
    def block(self) -> tuple[int, int, int]: ...

    @property
    def seconds(self) -> float: ...

    @property
    def problem(self) -> str:
        """Why it was dropped; empty if it was not."""

class Tuned:
    """The winner: call kernel.launch(launch, ...)."""

    @property
    def kernel(self) -> Kernel: ...

    @property
    def launch(self) -> Launch: ...

    @property
    def parameters(self) -> dict[str, int]: ...

    @property
    def seconds(self) -> float: ...

    @property
    def trials(self) -> int: ...

class Resources:
    """
    What a kernel takes of the device. A number that the driver does not tell is 0.
    """

    @property
    def registers(self) -> int: ...

    @property
    def local_bytes(self) -> int: ...

    @property
    def shared_bytes(self) -> int: ...

    @property
    def max_block_threads(self) -> int: ...

class MappedTensor:
    """
    An array that a kernel takes as a CUtensorMap, from sm_90 on. Lists follow its axes, outermost first.
    """

    def __init__(self, array: object, box: Sequence[int], *, swizzle: int = 0, steps: Sequence[int] = (), lower_corner: Sequence[int] = (), upper_corner: Sequence[int] = ()) -> None: ...

    @property
    def tensor(self) -> Tensor: ...

class Kernel:
    def launch(self, how: Launch, /, *arguments: object) -> None:
        """
        Queues the kernel. An array is passed as a pointer, and a NumPy scalar by value.
        """

    def tune(self, how: Launch | Callable[[dict[str, int]], Launch], *arguments: object, parameters: Mapping[str, Sequence[int]] | None = None, mode: Tune = ..., tolerance: float | None = None, progress: Callable[[Trial], object] | None = None) -> Tuned:
        """Finds the fastest block and values of macros, on copies of the arrays."""

    def configuration(self, how: Launch) -> Configuration: ...

    @property
    def name(self) -> str: ...

    @property
    def device(self) -> Device: ...

    @property
    def resources(self) -> Resources: ...

    @property
    def log(self) -> str:
        """The compiler's warnings."""

class KernelPool:
    """One device's kernels by name, shared by the whole process."""

    def add(self, name: str, kernel: Kernel) -> None: ...

    def get(self, name: str) -> Kernel: ...

    def remove(self, name: str) -> None: ...

    def names(self) -> list[str]: ...

    def __contains__(self, name: str) -> bool: ...

class Dim:
    """Not public."""

    def __init__(self, arg: int, /) -> None: ...

    @property
    def constant(self) -> int | None: ...

    def __str__(self) -> str: ...

    def __add__(self, arg: Dim, /) -> Dim: ...

    def __sub__(self, arg: Dim, /) -> Dim: ...

    def __mul__(self, arg: Dim, /) -> Dim: ...

    def __mod__(self, arg: Dim, /) -> Dim: ...

    def __floordiv__(self, arg: Dim, /) -> Dim: ...

class Node:
    """Not public."""

    @property
    def dtype(self) -> DType: ...

    @property
    def shape(self) -> list[Dim]: ...

def call_op(name: str, /, *arguments: object, **named: object) -> Node:
    """Not public."""

def custom(arg0: Operation, arg1: Sequence[Node], arg2: dict, /) -> list[Node]:
    """Not public."""

class Graph:
    """Not public."""

    def __init__(self) -> None: ...

    def dim(self, arg: str, /) -> Dim: ...

    def input(self, arg0: str, arg1: DType, arg2: Sequence[Dim], /) -> Node: ...

    def output(self, arg0: str, arg1: Node, /) -> None: ...

    def constant(self, arg: object, /) -> Node: ...

    def full(self, arg0: DType, arg1: Sequence[Dim], arg2: object, /) -> Node: ...

    def arange(self, arg0: Dim, arg1: DType, /) -> Node: ...

    def set_provenance(self, arg: str, /) -> None: ...

class OperationKernel:
    """One hand-written kernel of an Operation."""

    def __init__(self, dialect: str, source: str, entry: str, launch: str, arguments: str = '', *, defines: Mapping[str, object] = {}, headers: Mapping[str, str] = {}, include_dirs: Sequence[str | os.PathLike] = (), flags: Sequence[str] = ()) -> None: ...

class Operation:
    """
    Puts hand-written kernels into a model or a function. docs/operations.md has the language.
    """

    def __init__(self, name: str, *, inputs: str, outputs: str, scratch: str = '', attributes: str = '', kernels: Sequence[OperationKernel] = (), graph: str = '') -> None: ...

    @property
    def name(self) -> str: ...

class Port:
    @property
    def name(self) -> str: ...

    @property
    def dtype(self) -> DType: ...

    @property
    def shape(self) -> list[str]:
        """Each size as a number, or as an expression over the inputs' sizes."""

    def __repr__(self) -> str: ...

class Metadata:
    """What an ONNX file says of itself."""

    @property
    def producer(self) -> str: ...

    @property
    def domain(self) -> str: ...

    @property
    def version(self) -> int: ...

    @property
    def description(self) -> str: ...

    @property
    def graph_name(self) -> str: ...

    @property
    def graph_description(self) -> str: ...

    @property
    def properties(self) -> dict[str, str]: ...

    @property
    def inputs(self) -> list[Port]:
        """Each size is a number, the file's name for it, or '?'."""

    @property
    def outputs(self) -> list[Port]: ...

    @property
    def overridable(self) -> list[Port]:
        """The inputs that have an initializer, and so need not be given."""

class BundleSummary:
    @property
    def plans(self) -> int: ...

    @property
    def binaries(self) -> int:
        """The kernels that it holds as machine code."""

    @property
    def bytes(self) -> int: ...

    @property
    def unplanned(self) -> int:
        """
        The regions, or the model as one, that need a call's values and so a compiler.
        """

    def __repr__(self) -> str: ...

class Generation:
    """Iterates over lists with a token for each row."""

    def __iter__(self) -> Generation: ...

    def __next__(self) -> list[int]: ...

class Decoding:
    """
    One request to a decoder, whose KV cache grows in place. One thread may use it at a time.
    """

    def run(self, inputs: Mapping[str, object], *, last: int | None = None) -> dict[str, Tensor]:
        """
        Program.run, without the pasts among the inputs and the presents among the outputs. With `last`, logits are computed for only so many positions at the end.
        """

    def sample(self, logits: object, *, temperature: float = 0.0, top_k: int = 0, top_p: float = 1.0, seed: int = 0) -> Tensor:
        """
        Tokens [batch, 1] on the device, from the last position. By default, the likeliest.
        """

    def generate(self, inputs: object, max_tokens: int | None = None, *, stop_tokens: Sequence[int] = (), temperature: float = 0.0, top_k: int = 0, top_p: float = 1.0, seed: int = 0) -> Generation:
        """
        Runs the inputs as a prompt, and then each token that it chooses as `sample` does.
        """

    @property
    def length(self) -> int: ...

    def truncate(self, length: int) -> None:
        """Forgets all beyond that length."""

class Program:
    """
    A model compiled for one device and for all shapes. Any thread may run it.
    """

    def decoding(self, capacity: int, batch: int = 1) -> Decoding:
        """
        A request with an empty KV cache, for a decoder that takes its past and gives its present.
        """

    def warm_up(self, dims: Mapping[str, int | Sequence[int]] = {}) -> None:
        """
        Runs on zeros throughout the ranges, so that later calls wait for no compiler.
        """

    def save(self, path: str | os.PathLike[str], *, progress: Callable[[int, int], object] | None = None) -> BundleSummary:
        """
        Writes a bundle, compiling every variant. `progress` gets those done, and their total.
        """

    def run(self, inputs: Mapping[str, object], outputs: Mapping[str, object] | None = None) -> dict[str, Tensor]:
        """
        Returns every output. `outputs` may supply dense arrays to write some of them into.
        """

    def select(self, outputs: Sequence[str] = (), overrides: Sequence[str] = ()) -> Program:
        """
        The same model with only those outputs, or with those initializers as inputs.
        """

    @property
    def threads(self) -> int:
        """The most that its runs use on the CPU. 0 is the process's setting."""

    @threads.setter
    def threads(self, arg: int, /) -> None: ...

    @property
    def metadata(self) -> Metadata: ...

    @property
    def inputs(self) -> list[Port]: ...

    @property
    def outputs(self) -> list[Port]: ...

    @property
    def device(self) -> Device: ...

    @property
    def operation_count(self) -> int: ...

    @property
    def kernel_count(self) -> int:
        """
        The launches and library calls of the latest run, or before the first, a typical one.
        """

def raise_deferred_error(device: Device) -> None:
    """Not public."""

def compile(graph: Graph, device: Device, options: Options | None = None) -> Program:
    """Not public."""

def load(model: str | os.PathLike[str] | bytes | bytearray | memoryview, device: Device | str | None = None, *, dims: Mapping[str, int | Sequence[int]] = {}, operations: Sequence[Operation] = (), precision: DType | None = None) -> Program:
    """
    Reads an ONNX model, a bundle or graph text (".braze"), from a file or from its contents. `dims` gives a size its value, (min, max) or (min, max, multiple_of).
    """

def compile_bundle(model: str | os.PathLike[str], target: str, path: str | os.PathLike[str], *, dims: Mapping[str, int | Sequence[int]] = {}, operations: Sequence[Operation] = (), precision: DType | None = None, progress: Callable[[int, int], object] | None = None) -> BundleSummary:
    """
    Writes a bundle for a target such as "sm_90". It needs that compiler, but no device.
    """

def dispatch(cache: object, make_trace: object, strict_key: object, positional: object, named: object, /) -> Any:
    """Not public."""

def guards_hold(arg: tuple, /) -> bool:
    """Not public."""

def is_same(a: object | None, b: object | None) -> bool:
    """Not public."""

def digest(arg: object, /) -> int:
    """Not public."""

def borrow(arg: object, /) -> Tensor:
    """Not public."""

def is_array(object: object | None) -> bool:
    """Not public."""

class Region:
    """Not public."""

    def __init__(self, program: Program, input_orders: Sequence[Sequence[int]], output_orders: Sequence[Sequence[int]]) -> None: ...

    def run(self, arg0: tuple, arg1: tuple, arg2: tuple, /) -> None: ...

class Profile:
    """Not public."""

    def __init__(self) -> None: ...

    def add(self, arg0: Region, arg1: tuple, arg2: tuple, arg3: tuple, /) -> None: ...

    def __str__(self) -> str: ...

def overlapping_spans(arg0: tuple, arg1: int, /) -> list[tuple[int, int]]:
    """Not public."""

__version__: str
