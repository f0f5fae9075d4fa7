// The C API: loading and running programs.
#include <deque>

#include "api/jit/c_boundary.h"
#include "braze/program.h"

using namespace braze;
using namespace braze::c;

namespace {

/// Ports as C sees them, with the strings that those point into.
class Ports {
 public:
  explicit Ports(std::vector<Port> ports) : ports_(std::move(ports)) {
    for (const Port& port : ports_) {
      std::vector<const char*>& shape = shapes_.emplace_back();
      for (const std::string& size : port.shape) {
        shape.push_back(size.c_str());
      }
      views_.push_back(
          {port.name.c_str(), static_cast<braze_dtype>(port.dtype), shape.size(), shape.data()});
    }
  }

  const std::string& name(std::size_t index) const { return ports_[index].name; }

  void show(const braze_port** ports, std::size_t* count) const {
    required(count, "the place for the count");
    *required(ports, "the place for the ports") = views_.data();
    *count = views_.size();
  }

  /// Those that are not NULL.
  Tensors named(braze_tensor* const* tensors, std::size_t count, const char* what) const {
    if (count != ports_.size()) {
      fail_argument("the program has {} {}, but was given {}", ports_.size(), what, count);
    }
    Tensors named;
    std::size_t index = 0;
    for (const braze_tensor* tensor : array(tensors, count, "the list of tensors")) {
      if (tensor != nullptr) {
        named.emplace(name(index), tensor->value);
      }
      ++index;
    }
    return named;
  }

 private:
  std::vector<Port> ports_;
  std::deque<std::vector<const char*>> shapes_;
  std::vector<braze_port> views_;
};

std::string text(const char* given) {
  return given != nullptr ? given : "";
}

Operation operation_from(const braze_operation& given) {
  Operation operation{text(given.name),    text(given.inputs),     text(given.outputs),
                      text(given.scratch), text(given.attributes), {},
                      text(given.graph)};
  for (const auto& kernel : array(given.kernels, given.kernel_count, "the list of kernels")) {
    operation.kernels.push_back({text(kernel.dialect), text(kernel.source), text(kernel.entry),
                                 text(kernel.launch), text(kernel.arguments),
                                 options_from(kernel.options)});
  }
  return operation;
}

LoadOptions load_options_from(const braze_load_options* given) {
  LoadOptions options;
  if (given != nullptr) {
    for (const braze_dim& dim : array(given->dims, given->dim_count, "the list of dims")) {
      options.dims[required(dim.name, "a dim's name")] = {
          dim.min, dim.max, dim.multiple_of == 0 ? 1 : dim.multiple_of};
    }
    for (const braze_operation& operation :
         array(given->operations, given->operation_count, "the list of operations")) {
      options.operations.push_back(operation_from(operation));
    }
  }
  return options;
}

}  // namespace

struct braze_program {
  Program value;
  Ports inputs{value.inputs()};
  Ports outputs{value.outputs()};
};

braze_status braze_program_load(braze_device* device, const char* path, braze_program** program) {
  return braze_program_load_with(device, path, nullptr, program);
}

braze_status braze_program_load_with(braze_device* device, const char* path,
                                     const braze_load_options* options, braze_program** program) {
  return create(program, [&] {
    return load(required(path, "the path"), unwrap(device), load_options_from(options));
  });
}

braze_status braze_program_load_from_memory(braze_device* device, const void* data, size_t bytes,
                                            const braze_load_options* options,
                                            braze_program** program) {
  return create(program, [&] {
    const std::span contents = array(static_cast<const char*>(data), bytes, "the data");
    return load_from_memory({contents.begin(), contents.end()}, unwrap(device),
                            load_options_from(options));
  });
}

braze_status braze_program_save(const braze_program* program, const char* path) {
  return guarded([&] { required(program, "the program")->value.save(required(path, "the path")); });
}

braze_status braze_compile_bundle(const char* model, const char* target, const char* path,
                                  const braze_load_options* options) {
  return guarded([&] {
    compile_bundle(required(model, "the model"), required(target, "the target"),
                   required(path, "the path"), load_options_from(options));
  });
}

void braze_program_release(braze_program* program) {
  delete program;
}

braze_status braze_program_inputs(const braze_program* program, const braze_port** ports,
                                  size_t* count) {
  return guarded([&] { required(program, "the program")->inputs.show(ports, count); });
}

braze_status braze_program_outputs(const braze_program* program, const braze_port** ports,
                                   size_t* count) {
  return guarded([&] { required(program, "the program")->outputs.show(ports, count); });
}

braze_status braze_program_run(const braze_program* program, braze_tensor* const* inputs,
                               size_t input_count, braze_tensor** outputs, size_t output_count) {
  return guarded([&] {
    required(program, "the program");
    const Tensors results =
        program->value.run(program->inputs.named(inputs, input_count, "inputs"),
                           program->outputs.named(outputs, output_count, "outputs"));
    for (std::size_t index = 0; index < output_count; ++index) {
      if (outputs[index] == nullptr) {
        outputs[index] = new braze_tensor{results.at(program->outputs.name(index))};
      }
    }
  });
}
