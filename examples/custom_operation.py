"""Runs a hand-written kernel in the middle of an ONNX model, then ships both in a bundle.

Needs `pip install onnx`. Give a device as the argument, or none for the best.
"""

import sys
import tempfile

import numpy as np
import onnx.parser

import braze

# Smooth is a moving average along each row, which ONNX could express only as a loop.
MODEL = """
<ir_version: 8, opset_import: ["" : 17, "com.example" : 1]>
envelope (float[channels, samples] signal) => (float[channels, samples] level) {
    power = Mul(signal, signal)
    smoothed = com.example.Smooth <decay = 0.75> (power)
    level = Sqrt(smoothed)
}
"""

CUDA = """
__global__ void smooth(const float* x, float* y, float decay, long long m, long long n) {
  const long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  float mean = 0;
  for (long long i = row * n; row < m && i < (row + 1) * n; ++i) {
    y[i] = mean = x[i] + decay * (mean - x[i]);
  }
}
"""

# Here each buffer is followed by the offset of its first element, in bytes.
OPENCL = """
__kernel void smooth(__global const float* x, ulong x_offset, __global float* y, ulong y_offset,
                     float decay, long m, long n) {
  x += x_offset / sizeof *x;
  y += y_offset / sizeof *y;
  const long row = get_global_id(0);
  float mean = 0;
  for (long i = row * n; row < m && i < (row + 1) * n; ++i) {
    y[i] = mean = x[i] + decay * (mean - x[i]);
  }
}
"""

# A kernel for the CPU is called for each block, and finds each argument in eight bytes of its own.
LLVM = """
define void @smooth(ptr %arguments, i64 %row, i64 %rows) {
start:
  %all = load {ptr, ptr, float, i64}, ptr %arguments
  %x = extractvalue {ptr, ptr, float, i64} %all, 0
  %y = extractvalue {ptr, ptr, float, i64} %all, 1
  %decay = extractvalue {ptr, ptr, float, i64} %all, 2
  %n = extractvalue {ptr, ptr, float, i64} %all, 3
  %first = mul i64 %row, %n
  %end = add i64 %first, %n
  br label %loop
loop:
  %i = phi i64 [%first, %start], [%next, %loop]
  %before = phi float [0.0, %start], [%mean, %loop]
  %from = getelementptr float, ptr %x, i64 %i
  %value = load float, ptr %from
  %gap = fsub float %before, %value
  %kept = fmul float %decay, %gap
  %mean = fadd float %value, %kept
  %to = getelementptr float, ptr %y, i64 %i
  store float %mean, ptr %to
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %end
  br i1 %more, label %loop, label %done
done:
  ret void
}
"""

smooth = braze.Operation(
    "com.example.Smooth",
    inputs="x: f32[m, n]",
    outputs="y: f32[m, n]",
    attributes="decay: f32 = 0.5",
    kernels=[
        braze.OperationKernel("cuda", CUDA, "smooth", "elements(m)", "decay, i64(m), i64(n)"),
        braze.OperationKernel("opencl", OPENCL, "smooth", "elements(m)", "decay, i64(m), i64(n)"),
        braze.OperationKernel("llvm", LLVM, "smooth", "elements(m)", "decay, i64(n)"),
    ],
)

model = onnx.parser.parse_model(MODEL).SerializeToString()
device = sys.argv[1] if len(sys.argv) > 1 else None
program = braze.load(model, device, operations=[smooth])

signal = np.array([[4, 0, 0, 0], [2, -2, 2, -2]], np.float32)
print(program.run({"signal": signal})["level"].numpy().round(3).tolist())
print(f"{program.kernel_count} kernels on {program.device}")

# The bundle carries the operation, so whoever loads it need not know of it.
with tempfile.TemporaryDirectory() as folder:
    program.save(f"{folder}/envelope.brz")
    shipped = braze.load(f"{folder}/envelope.brz", program.device)
    print(shipped.run({"signal": signal})["level"].numpy().round(3).tolist())
