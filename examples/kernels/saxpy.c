/* Compiles and launches a kernel from C. Run it from the project's root. */
#include <braze/braze.h>
#include <stdio.h>
#include <stdlib.h>

static void check(braze_status status) {
  if (status != BRAZE_OK) {
    fprintf(stderr, "%s\n", braze_last_error());
    exit(1);
  }
}

int main(void) {
  braze_device* device = NULL;
  braze_kernel* saxpy = NULL;
  check(braze_device_open("cuda:0", &device));
  check(braze_kernel_compile_file(device, "examples/kernels/saxpy.cu", "saxpy", NULL, &saxpy));

  const float a = 2;
  const int count = 3;
  const int64_t shape[] = {count};
  float values[] = {1, 2, 3};
  braze_tensor* x = NULL;
  braze_tensor* y = NULL;
  check(braze_tensor_create(device, NULL, BRAZE_F32, 1, shape, values, &x));
  check(braze_tensor_create(device, NULL, BRAZE_F32, 1, shape, values, &y));

  const braze_launch launch = braze_elements(count, 1, 1);
  const braze_argument arguments[] = {{.value = &a, .size = sizeof a},
                                      {.tensor = x},
                                      {.tensor = y},
                                      {.value = &count, .size = sizeof count}};
  check(braze_kernel_launch(saxpy, &launch, arguments, 4));
  check(braze_tensor_read(y, values, sizeof values));
  printf("%g %g %g\n", values[0], values[1], values[2]);

  braze_tensor_release(x);
  braze_tensor_release(y);
  braze_kernel_release(saxpy);
  return 0;
}
