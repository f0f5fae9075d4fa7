// What the manual's fragments of C++ take for granted. Each is a method of a class derived from
// this.
#pragma once

#include <braze/jit.h>
#include <braze/program.h>

#include <iostream>
#include <string>
#include <vector>

struct Context {
  braze::Device device = braze::Device::open("cpu");

  braze::Program model = braze::load("decoder.onnx", device);
  braze::Tensor ids = braze::Tensor::zeros(device, braze::i64, {1, 5});
  braze::Tensor mask = ids;

  int count = 4;
  std::vector<float> xs = {1, 2, 3, 4};
  std::vector<float> ys = xs;
  const char* source = R"(
    __kernel void saxpy(float a, __global const float* x, __global float* y, int count) {
      const int i = get_global_id(0);
      if (i < count) y[i] += a * x[i];
    })";

  std::string code_cache_dir = "cache";
};

/// For the fragment about tensor maps, which is only compiled.
struct HopperContext : Context {
  int m = 128;
  int k = 64;
  int blocks = 1;
  braze::Tensor a = braze::Tensor::zeros(device, braze::f16, {m, k});
  braze::Kernel matmul = device.compile(source, "matmul");
};

/// For the fragments that are about a field or an image.
struct OpenClContext : Context {
  braze::Device device = braze::Device::open("opencl:0");
  int width = 2;
  int height = 2;
  int depth = 1;

  braze::Tensor in = braze::Tensor::from_host(device, {count}, xs);
  braze::Tensor out = braze::Tensor::from_host(device, {count}, ys);
  braze::Kernel stencil = device.compile(R"(
    __kernel void stencil(__global const float* in, __global float* out, int w, int h, int d) {
      if (get_global_id(0) + get_global_id(1) + get_global_id(2) == 0) out[0] = in[w * h * d - 1];
    })",
                                         "stencil");

  std::vector<std::uint16_t> halves = std::vector<std::uint16_t>(16);
  const void* pixels = halves.data();
  const char* blur_text = R"(
    __kernel void blur3x3(write_only image2d_t out, read_only image2d_t in) {
      const int2 at = (int2)(get_global_id(0), get_global_id(1));
      if (all(at < get_image_dim(out))) write_imagef(out, at, read_imagef(in, at));
    })";
};
