# The layers, lowest first. docs/architecture.md says what each is for.

braze_layer(base LINKS Threads::Threads ${CMAKE_DL_LIBS})
braze_layer(device USES base)
braze_layer(jit USES device)
braze_layer(drivers/opencl USES device)
braze_layer(drivers/plugin USES device)

if(BRAZE_OPENCL_ONLY)
  braze_layer(api/jit USES jit drivers/opencl drivers/plugin)
  target_compile_definitions(braze_api_jit PRIVATE BRAZE_OPENCL_ONLY)
  add_library(braze::jit ALIAS braze_api_jit)
  return()
endif()

braze_layer(drivers/cpu USES device)
braze_layer(drivers/gpu USES device)
braze_layer(drivers/cuda USES drivers/gpu)
braze_layer(drivers/hip USES drivers/gpu)

braze_layer(libraries USES drivers/cuda)
braze_layer(api/jit USES jit libraries drivers/cpu drivers/hip drivers/opencl drivers/plugin)

braze_layer(symbolic USES base)
braze_layer(graph USES symbolic)
braze_layer(reference USES graph)
# Tests spend most of their time here, so it is optimised in every build.
target_compile_options(braze_reference PRIVATE -O2)
braze_layer(onnx USES graph reference)

# Of the device layer, loops and all that builds on it below the plan may include only target.h.
braze_layer(loops USES symbolic device)
braze_layer(codegen USES loops)
braze_layer(schedule USES graph loops)
braze_layer(fusion USES schedule)

braze_layer(plan USES symbolic device)
# A bundle's plans serve only a build that means the same by them, even between releases.
braze_digest(plan_digest plan/plan.h plan/control.h plan/signature.h plan/codec.*
  device/target.h base/library_operation.h base/convolution.h base/tensor_map.h)
set_source_files_properties(plan/codec.cpp PROPERTIES
  COMPILE_DEFINITIONS BRAZE_PLAN_RELEASE="${PROJECT_VERSION}+${plan_digest}")

braze_layer(compiler USES fusion codegen plan)
braze_layer(runtime USES plan jit)
braze_layer(model USES compiler runtime onnx)
# Likewise, lowered kernels in the cache serve only a build that would lower them alike.
braze_digest(lowering_digest base/* symbolic/* loops/* codegen/* compiler/lower.cpp)
set_source_files_properties(model/lowered.cpp PROPERTIES
  COMPILE_DEFINITIONS BRAZE_LOWERING_DIGEST="${lowering_digest}${plan_digest}")

braze_layer(inspect USES model)
braze_layer(api/graph USES api/jit inspect)

add_library(braze::jit ALIAS braze_api_jit)
add_library(braze::braze ALIAS braze_api_graph)
