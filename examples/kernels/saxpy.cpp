// Compiles a kernel from a file, tunes its block and launches it. Run it from the project's root.
#include <braze/jit.h>

#include <cstdio>
#include <vector>

int main() try {
  const auto device = braze::Device::open("cuda:0");
  const auto saxpy = device.compile_file("examples/kernels/saxpy.cu", "saxpy");

  const int count = 1 << 24;
  const float a = 2;
  const auto x = braze::Tensor::from_host(device, {count}, std::vector<float>(count, 3));
  const auto y = braze::Tensor::from_host(device, {count}, std::vector<float>(count, 1));

  const braze::Tuned tuned =
      braze::tune(saxpy, braze::elements(count), {a, x, y, count}, {.mode = braze::Tune::fast});
  tuned.kernel.launch(tuned.launch, a, x, y, count);

  std::printf("2 * 3 + 1 = %g, in %.1f us\n", y.to_vector<float>().back(), tuned.seconds * 1e6);
} catch (const braze::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
