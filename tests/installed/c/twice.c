/* Prints "2 4 6". */
#include <braze/braze.h>
#include <stdio.h>

int main(void) {
  const char text[] = "braze graph 1 dim n input x: f32[n] output y = x * 2";
  const int64_t size = 3;
  float values[] = {1, 2, 3};

  braze_device* cpu = NULL;
  braze_program* program = NULL;
  braze_tensor* x = NULL;
  braze_tensor* y = NULL;
  if (braze_device_open("cpu", &cpu) ||
      braze_program_load_from_memory(cpu, text, sizeof text - 1, NULL, &program) ||
      braze_tensor_create(cpu, NULL, BRAZE_F32, 1, &size, values, &x) ||
      braze_program_run(program, &x, 1, &y, 1) || braze_tensor_read(y, values, sizeof values)) {
    fprintf(stderr, "%s\n", braze_last_error());
    return 1;
  }
  printf("%g %g %g\n", values[0], values[1], values[2]);

  braze_tensor_release(x);
  braze_tensor_release(y);
  braze_program_release(program);
  return 0;
}
