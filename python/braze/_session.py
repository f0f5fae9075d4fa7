"""onnxruntime's Python interface, on a Braze program."""

import dataclasses
import enum
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

from ._core import Device, DType, ErrorKind, Port, Program, devices, load
from ._error import Error
from ._io_binding import IOBinding, open_device, type_name

Provider = str | tuple[str, Mapping[str, Any]]
ProviderOptions = Mapping[str, Any]

_OWN = "BrazeExecutionProvider"
_BACKENDS = {
    "CUDAExecutionProvider": "cuda",
    "TensorrtExecutionProvider": "cuda",
    "MIGraphXExecutionProvider": "hip",
    "ROCMExecutionProvider": "hip",
    "CPUExecutionProvider": "cpu",
}
# They tune what Braze has no part of, and leave the results as they are.
_PROVIDER_HINTS = {
    "arena_extend_strategy",
    "cudnn_conv1d_pad_to_nc1d",
    "cudnn_conv_algo_search",
    "cudnn_conv_use_max_workspace",
    "do_copy_in_default_stream",
    "prefer_nhwc",
    "use_arena",
    "use_tf32",
}
_PROVIDER_ADVICE = "with braze.onnxruntime_provider(), onnxruntime runs what Braze lacks"
_REFUSED_SETTINGS = {
    "enable_profiling": "use `braze explain --profile`",
    "optimized_model_filepath": "save a bundle with `session.program.save`",
    "use_deterministic_compute": "set BRAZE_VARIANTS=wait",
    "terminate": "Ctrl-C stops a model's loop",
}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclasses.dataclass(slots=True)
class SessionOptions:
    """As onnxruntime's, which serve too."""

    intra_op_num_threads: int = 0
    # These change nothing in Braze.
    inter_op_num_threads: int = 0
    graph_optimization_level: Any = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: Any = ExecutionMode.ORT_SEQUENTIAL
    execution_order: Any = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    profile_file_prefix: str = ""
    # A session refuses these.
    enable_profiling: bool = False
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False

    dims: dict[str, int] = dataclasses.field(default_factory=dict)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.dims[name] = size

    def add_session_config_entry(self, key: str, value: str) -> NoReturn:
        _refuse(f"the session's entry '{key}'", "leave it out")

    def register_custom_ops_library(self, path: str) -> NoReturn:
        _refuse("register_custom_ops_library", _PROVIDER_ADVICE)


@dataclasses.dataclass(slots=True)
class RunOptions:
    """As onnxruntime's, which serve too."""

    # These change nothing in Braze.
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    # A run refuses this.
    terminate: bool = False


@dataclasses.dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclasses.dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def get_available_providers() -> list[str]:
    """The names that a session takes and whose devices are there, with the CPU's last."""
    backends = {device.name.partition(":")[0] for device in devices()}
    return [_OWN, *(provider for provider, backend in _BACKENDS.items() if backend in backends)]


def get_device() -> str:
    return "CPU" if Device.best().name == "cpu" else "GPU"


def set_default_logger_severity(severity: int) -> None:
    """Changes nothing: Braze logs only with BRAZE_LOG."""


def _refuse(what: str, advice: str) -> NoReturn:
    raise Error(f"Braze cannot honour {what}; {advice}", ErrorKind.unsupported)


def _check_settings(options: object) -> None:
    for name, advice in _REFUSED_SETTINGS.items():
        if getattr(options, name, None):
            _refuse(f"the option '{name}'", advice)


def _with_options(
    providers: Sequence[Provider], options: Sequence[ProviderOptions] | None
) -> list[tuple[str, ProviderOptions]]:
    if options and len(options) != len(providers):
        raise Error(f"there are {len(providers)} providers, but options for {len(options)}")
    return [
        (provider, options[index] if options else {}) if isinstance(provider, str) else provider
        for index, provider in enumerate(providers)
    ]


def _device_of(provider: str, options: ProviderOptions) -> Device:
    if provider == _OWN:
        return Device(options["device"]) if "device" in options else Device.best()
    if provider not in _BACKENDS:
        raise Error(f"it is none of {', '.join([_OWN, *_BACKENDS])}", ErrorKind.unavailable)
    return open_device(_BACKENDS[provider], options.get("device_id"))


def _check_options(provider: str, options: ProviderOptions) -> None:
    known = {"device", "precision"} if provider == _OWN else {"device_id", *_PROVIDER_HINTS}
    for name in options.keys() - known:
        _refuse(f"the option '{name}' of {provider}", "leave it out")


def _first_available(
    candidates: list[tuple[str, ProviderOptions]],
) -> tuple[str, ProviderOptions, Device]:
    # This one runs no ordinary operator, so it leaves all to the CPU. It is the first that
    # onnxruntime's package lists, which makes it the default of sentence-transformers.
    if any(provider == "AzureExecutionProvider" for provider, _ in candidates):
        candidates = [*candidates, ("CPUExecutionProvider", {})]

    lacks = []
    for provider, options in candidates:
        try:
            return provider, options, _device_of(provider, options)
        except Error as error:
            if error.kind not in (ErrorKind.unavailable, ErrorKind.not_found):
                raise
            lacks.append(f"{provider}: {error}")
    raise Error(f"no provider can be used. {'. '.join(lacks)}", ErrorKind.unavailable)


def _precision_in(options: ProviderOptions) -> DType | None:
    name = options.get("precision")
    if name not in (None, "f16", "bf16"):
        raise Error(f"the option 'precision' is f16 or bf16, not '{name}'")
    return None if name is None else DType[name]


def _node_arg(port: Port, fixed: Mapping[str, int]) -> NodeArg:
    shape = [int(x) if x.isdecimal() else None if x == "?" else fixed.get(x, x) for x in port.shape]
    return NodeArg(port.name, type_name(port.dtype), shape)


def _aligned(array: Any) -> Any:
    """onnxruntime takes NumPy's arrays at any address, as np.frombuffer may make them."""
    return array if getattr(getattr(array, "flags", None), "aligned", True) else array.copy()


class InferenceSession:
    """Takes the place of onnxruntime's. Any thread may run it."""

    program: Program

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[ProviderOptions] | None = None,
        **others: Any,
    ) -> None:
        for name in others.keys() - {"disabled_optimizers", "enable_fallback"}:
            _refuse(f"the argument '{name}'", "leave it out")
        self._options = sess_options or SessionOptions()
        _check_settings(self._options)
        self._dims = dict(getattr(self._options, "dims", {}))

        # These and the providers are under onnxruntime's names, which libraries read.
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model = path_or_bytes
        self.set_providers(providers, provider_options)

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[ProviderOptions] | None = None,
    ) -> None:
        """Loads the model on the first whose device is there, or with none, on the best device."""
        listed = [providers] if isinstance(providers, str) else providers or [_OWN]
        provider, options, device = _first_available(_with_options(listed, provider_options))
        _check_options(provider, options)
        try:
            program = load(self._model, device, dims=self._dims, precision=_precision_in(options))
        except Error as error:
            if error.kind != ErrorKind.unsupported:
                raise
            raise Error(f"{error}; {_PROVIDER_ADVICE}", error.kind) from None

        program.threads = self._options.intra_op_num_threads
        self._providers = [provider]
        self._provider_options = {provider: {name: str(value) for name, value in options.items()}}
        self._scalars = {port.name for port in program.inputs if not port.shape}
        self._output_names = {port.name for port in program.outputs}
        self.program = program

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """NumPy arrays. What no named output needs is not computed."""
        feed = {name: _aligned(x) for name, x in input_feed.items() if x is not None}
        # onnxruntime does not check the rank of a scalar, and is often given [x].
        for name in self._scalars:
            if getattr(feed.get(name), "shape", None) == (1,):
                feed[name] = feed[name].reshape(())
        results = self._program_for(output_names, run_options).run(feed)
        return [results[name].numpy() for name in output_names or results]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        if not isinstance(iobinding, IOBinding):
            _refuse("onnxruntime's own IOBinding", "use braze.IOBinding or session.io_binding()")
        if not iobinding._outputs:
            raise Error("no output is bound")
        iobinding._run(self._program_for(iobinding._outputs, run_options))

    def _program_for(self, outputs: Iterable[str] | None, run_options: Any) -> Program:
        if run_options is not None:
            _check_settings(run_options)
        if outputs and (wanted := set(outputs)) != self._output_names:
            return self.program.select(outputs=sorted(wanted))
        return self.program

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(port, self._dims) for port in self.program.metadata.inputs]

    def get_outputs(self) -> list[NodeArg]:
        """Where the file does not say what an output is, the program does."""
        pairs = zip(self.program.metadata.outputs, self.program.outputs, strict=True)
        return [_node_arg(own if own.shape else known, self._dims) for own, known in pairs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_node_arg(port, self._dims) for port in self.program.metadata.overridable]

    def get_modelmeta(self) -> ModelMetadata:
        own = self.program.metadata
        texts = own.producer, own.graph_name, own.domain, own.description, own.graph_description
        return ModelMetadata(*texts, own.version, own.properties)

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def get_session_options(self) -> Any:
        return self._options

    def disable_fallback(self) -> None:
        """A session never changes its provider by itself."""

    @functools.cached_property
    def _sess(self) -> Any:
        """Optimum makes an onnxruntime.IOBinding of every session, even if it never uses it. That
        asks for a session of onnxruntime's, and gets one of a model that does nothing."""
        import onnxruntime

        # Its own name for the class may have been given to this one.
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession as Theirs

        # In protobuf: IR 8 and opset 17, and a graph "g" whose float input "x" is its output.
        port = b"\x09\x0a\x01x\x12\x04\x0a\x02\x08\x01"
        model = b"\x08\x08\x42\x02\x10\x11\x3a\x19\x12\x01g\x5a" + port + b"\x62" + port
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return Theirs(model, options, ["CPUExecutionProvider"])._sess
