// Needs only braze::jit. Prints "7".
#include <braze/jit.h>

#include <cstdio>

int main() {
  const char* source = R"(
    define void @seven(ptr %arguments, i64 %block, i64 %blocks) {
      %y = load ptr, ptr %arguments
      store i32 7, ptr %y
      ret void
    })";
  const auto device = braze::Device::open("cpu");
  const auto y = braze::Tensor::zeros(device, braze::i32, {1});
  device.compile(source, "seven").launch(braze::elements(1), y);
  std::printf("%d\n", y.to_vector<int>()[0]);
}
