// The C API: loading and running programs.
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
      views_.push_back(
          {port.name.c_str(), static_cast<braze_dtype>(port.dtype), port.shape.size()});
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
  std::vector<braze_port> views_;
};

}  // namespace

struct braze_program {
  Program value;
  Ports inputs{value.inputs()};
  Ports outputs{value.outputs()};
};

braze_status braze_program_load(braze_device* device, const char* path, braze_program** program) {
  return create(program, [&] { return load(required(path, "the path"), unwrap(device)); });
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
