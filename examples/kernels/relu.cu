// max(x, 0) over [1, 64, 112, 112], as a tensor compiler's auto-scheduler writes it: each of the
// three axes is split five ways, into a block, a virtual thread, a thread and two serial loops.
// Launch with grid(56, 224).
extern "C" __global__ void __launch_bounds__(224)
    relu(const float* __restrict__ x, float* __restrict__ y) {
  const int block = blockIdx.x;
  const int thread = threadIdx.x;
  for (int c0 = block / 14; c0 <= block / 14; ++c0) {
    for (int h0 = block / 2 % 7; h0 <= block / 2 % 7; ++h0) {
      for (int w0 = block % 2; w0 <= block % 2; ++w0) {
        for (int c1 = 0; c1 < 2; ++c1) {
          for (int h1 = 0; h1 < 2; ++h1) {
            for (int w1 = 0; w1 < 2; ++w1) {
              for (int c2 = thread / 112; c2 <= thread / 112; ++c2) {
                for (int h2 = thread / 28 % 4; h2 <= thread / 28 % 4; ++h2) {
                  for (int w2 = thread % 28; w2 <= thread % 28; ++w2) {
                    for (int c3 = 0; c3 < 2; ++c3) {
                      for (int h3 = 0; h3 < 1; ++h3) {
                        for (int w3 = 0; w3 < 1; ++w3) {
                          for (int c4 = 0; c4 < 2; ++c4) {
                            for (int h4 = 0; h4 < 2; ++h4) {
                              for (int w4 = 0; w4 < 1; ++w4) {
                                const int c = c0 * 16 + c1 * 8 + c2 * 4 + c3 * 2 + c4;
                                const int h = h0 * 16 + h1 * 8 + h2 * 2 + h3 * 2 + h4;
                                const int w = w0 * 56 + w1 * 28 + w2 + w3 + w4;
                                const int i = (c * 112 + h) * 112 + w;
                                y[i] = x[i] < 0 ? 0 : x[i];
                              }
                            }
                          }
                        }
                      }
                    }
                  }
                }
              }
            }
          }
        }
      }
    }
  }
}
