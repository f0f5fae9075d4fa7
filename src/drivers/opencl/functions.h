// The names of the OpenCL functions that Braze calls.
#pragma once

#define BRAZE_OPENCL_FUNCTIONS(X)             \
  X(clGetPlatformIDs)                         \
  X(clGetPlatformInfo)                        \
  X(clGetDeviceIDs)                           \
  X(clGetDeviceInfo)                          \
  X(clCreateContext)                          \
  X(clReleaseContext)                         \
  X(clCreateCommandQueue)                     \
  X(clReleaseCommandQueue)                    \
  X(clFlush)                                  \
  X(clFinish)                                 \
  X(clCreateBuffer)                           \
  X(clCreateSubBuffer)                        \
  X(clReleaseMemObject)                       \
  X(clCreateProgramWithSource)                \
  X(clCreateProgramWithBinary)                \
  X(clBuildProgram)                           \
  X(clCompileProgram)                         \
  X(clLinkProgram)                            \
  X(clGetProgramInfo)                         \
  X(clGetProgramBuildInfo)                    \
  X(clReleaseProgram)                         \
  X(clCreateKernel)                           \
  X(clGetKernelInfo)                          \
  X(clGetKernelArgInfo)                       \
  X(clGetKernelWorkGroupInfo)                 \
  X(clSetKernelArg)                           \
  X(clReleaseKernel)                          \
  X(clEnqueueNDRangeKernel)                   \
  X(clEnqueueWriteBuffer)                     \
  X(clEnqueueReadBuffer)                      \
  X(clEnqueueCopyBuffer)                      \
  X(clEnqueueFillBuffer)                      \
  X(clEnqueueMarkerWithWaitList)              \
  X(clEnqueueBarrierWithWaitList)             \
  X(clWaitForEvents)                          \
  X(clGetEventProfilingInfo)                  \
  X(clGetEventInfo)                           \
  X(clReleaseEvent)                           \
  X(clGetExtensionFunctionAddressForPlatform) \
  X(clRetainContext)                          \
  X(clGetContextInfo)                         \
  X(clRetainCommandQueue)                     \
  X(clGetCommandQueueInfo)                    \
  X(clRetainMemObject)                        \
  X(clGetMemObjectInfo)                       \
  X(clCreateImage)                            \
  X(clGetImageInfo)                           \
  X(clEnqueueWriteImage)                      \
  X(clEnqueueReadImage)                       \
  X(clEnqueueCopyImage)                       \
  X(clEnqueueCopyImageToBuffer)               \
  X(clEnqueueCopyBufferToImage)               \
  X(clEnqueueFillImage)                       \
  X(clEnqueueMapBuffer)                       \
  X(clEnqueueMapImage)                        \
  X(clEnqueueUnmapMemObject)

/// Those that came after OpenCL 1.2, which are null if the loader lacks them.
#define BRAZE_OPENCL_LATER_FUNCTIONS(X) \
  X(clSVMAlloc)                         \
  X(clSVMFree)                          \
  X(clSetKernelArgSVMPointer)           \
  X(clCreateProgramWithIL)              \
  X(clGetKernelSubGroupInfo)
