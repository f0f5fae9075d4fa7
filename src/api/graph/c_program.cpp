// The C API: loading and running programs.
#include <deque>

#include "api/jit/c_boundary.h"
#include "braze/options.h"
#include "braze/program.h"

using namespace braze;
using namespace braze::c;

namespace {

/// Ports as C sees them, with the strings that those point into.
class Ports {
 public:
  Ports(std::vector<Port> ports, const char* kind) : ports_(std::move(ports)), kind_(kind) {
    for (const Port& port : ports_) {
      std::vector<const char*>& shape = shapes_.emplace_back();
      for (const std::string& size : port.shape) {
        shape.push_back(size.c_str());
      }
      views_.push_back(
          {port.name.c_str(), static_cast<braze_dtype>(port.dtype), shape.size(), shape.data()});
    }
  }

  void show(const braze_port** ports, std::size_t* count) const {
    required(count, "the place for the count");
    *required(ports, "the place for the ports") = views_.data();
    *count = views_.size();
  }

  /// With nothing for those that are NULL.
  std::vector<std::optional<Tensor>> some(braze_tensor* const* tensors, std::size_t count) const {
    if (count != ports_.size()) {
      fail_argument("the program has {} {}s, but was given {}", ports_.size(), kind_, count);
    }
    std::vector<std::optional<Tensor>> given;
    for (const braze_tensor* tensor : array(tensors, count, "the list of tensors")) {
      given.push_back(tensor != nullptr ? std::optional(tensor->value) : std::nullopt);
    }
    return given;
  }

  std::vector<Tensor> all(braze_tensor* const* tensors, std::size_t count) const {
    std::vector<Tensor> given;
    for (std::optional<Tensor>& tensor : some(tensors, count)) {
      if (!tensor) {
        fail_argument("{} '{}' is missing: it is NULL", kind_, ports_[given.size()].name);
      }
      given.push_back(*std::move(tensor));
    }
    return given;
  }

  /// Those that are not NULL.
  Tensors named(braze_tensor* const* tensors, std::size_t count) const {
    const std::vector<std::optional<Tensor>> given = some(tensors, count);
    Tensors named;
    for (std::size_t index = 0; index < count; ++index) {
      if (given[index]) {
        named.emplace(ports_[index].name, *given[index]);
      }
    }
    return named;
  }

  /// Gives each port that has a result a new handle on it.
  void hand_over(const Tensors& results, braze_tensor** tensors) const {
    for (std::size_t index = 0; index < ports_.size(); ++index) {
      if (const auto result = results.find(ports_[index].name); result != results.end()) {
        tensors[index] = new braze_tensor{result->second};
      }
    }
  }

 private:
  std::vector<Port> ports_;
  const char* kind_;
  std::deque<std::vector<const char*>> shapes_;
  std::vector<braze_port> views_;
};

/// Likewise for metadata.
class MetadataView {
 public:
  explicit MetadataView(Metadata metadata) : own_(std::move(metadata)) {
    for (const auto& [key, value] : own_.properties) {
      properties_.push_back({key.c_str(), value.c_str()});
    }
  }

  braze_metadata view() const {
    braze_metadata view = {
        own_.producer.c_str(),    own_.domain.c_str(),     own_.version,
        own_.description.c_str(), own_.graph_name.c_str(), own_.graph_description.c_str(),
        properties_.data(),       properties_.size()};
    inputs_.show(&view.inputs, &view.input_count);
    outputs_.show(&view.outputs, &view.output_count);
    overridable_.show(&view.overridable, &view.overridable_count);
    return view;
  }

 private:
  Metadata own_;
  std::vector<braze_property> properties_;
  Ports inputs_{own_.inputs, "input"};
  Ports outputs_{own_.outputs, "output"};
  Ports overridable_{own_.overridable, "input"};
};

std::vector<std::string> names_from(const char* const* names, std::size_t count) {
  std::vector<std::string> all;
  for (const char* name : array(names, count, "the list of names")) {
    all.emplace_back(required(name, "a name"));
  }
  return all;
}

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

std::map<std::string, DimRange> ranges_from(const braze_dim* dims, std::size_t count) {
  std::map<std::string, DimRange> ranges;
  for (const braze_dim& dim : array(dims, count, "the list of dims")) {
    ranges[required(dim.name, "a dim's name")] = {dim.min, dim.max,
                                                  dim.multiple_of == 0 ? 1 : dim.multiple_of};
  }
  return ranges;
}

LoadOptions load_options_from(const braze_load_options* given,
                              std::optional<braze_dtype> precision = std::nullopt) {
  LoadOptions options;
  if (precision) {
    options.precision = dtype_from(*precision);
  }
  if (given != nullptr) {
    options.dims = ranges_from(given->dims, given->dim_count);
    for (const braze_operation& operation :
         array(given->operations, given->operation_count, "the list of operations")) {
      options.operations.push_back(operation_from(operation));
    }
  }
  return options;
}

std::string contents_of(const void* data, std::size_t bytes) {
  const std::span contents = array(static_cast<const char*>(data), bytes, "the data");
  return {contents.begin(), contents.end()};
}

}  // namespace

struct braze_program {
  Program value;
  Ports inputs{value.inputs(), "input"};
  Ports outputs{value.outputs(), "output"};
  MetadataView metadata{value.metadata()};
};

struct braze_decoding {
  /// Its own, since the caller's may be released first.
  braze_program program;
  Decoding value;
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
    return load_from_memory(contents_of(data, bytes), unwrap(device), load_options_from(options));
  });
}

braze_status braze_program_load_narrow(braze_device* device, const char* path,
                                       const braze_load_options* options, braze_dtype precision,
                                       braze_program** program) {
  return create(program, [&] {
    return load(required(path, "the path"), unwrap(device), load_options_from(options, precision));
  });
}

braze_status braze_program_load_narrow_from_memory(braze_device* device, const void* data,
                                                   size_t bytes, const braze_load_options* options,
                                                   braze_dtype precision, braze_program** program) {
  return create(program, [&] {
    return load_from_memory(contents_of(data, bytes), unwrap(device),
                            load_options_from(options, precision));
  });
}

braze_status braze_serving_configure(int32_t replay, uint64_t workspace_limit_bytes) {
  return guarded([&] {
    Options changed = options();
    changed.replay = replay == BRAZE_REPLAY_DEFAULT ? std::nullopt : std::optional(replay != 0);
    changed.workspace_limit = workspace_limit_bytes;
    set_options(changed);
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

braze_status braze_program_select(const braze_program* program, const char* const* outputs,
                                  size_t output_count, const char* const* overrides,
                                  size_t override_count, braze_program** selected) {
  return create(selected, [&] {
    return required(program, "the program")
        ->value.select({names_from(outputs, output_count), names_from(overrides, override_count)});
  });
}

braze_status braze_program_set_threads(const braze_program* program, int32_t threads) {
  return guarded([&] { required(program, "the program")->value.set_threads(threads); });
}

braze_status braze_program_get_metadata(const braze_program* program, braze_metadata* metadata) {
  return guarded([&] {
    *required(metadata, "the place for the result") =
        required(program, "the program")->metadata.view();
  });
}

braze_status braze_program_run(const braze_program* program, braze_tensor* const* inputs,
                               size_t input_count, braze_tensor** outputs, size_t output_count) {
  return braze_program_run_on(program, nullptr, inputs, input_count, outputs, output_count);
}

braze_status braze_program_run_on(const braze_program* program, braze_stream* stream,
                                  braze_tensor* const* inputs, size_t input_count,
                                  braze_tensor** outputs, size_t output_count) {
  return guarded([&] {
    required(program, "the program");
    const std::vector<Tensor> arguments = program->inputs.all(inputs, input_count);
    const std::vector<std::optional<Tensor>> supplied =
        program->outputs.some(outputs, output_count);
    const std::vector<Tensor> results = program->value.call(
        arguments, {.stream = stream != nullptr ? std::optional(stream->value) : std::nullopt,
                    .outputs = supplied});

    for (std::size_t port = 0; port < output_count; ++port) {
      if (outputs[port] == nullptr) {
        outputs[port] = new braze_tensor{results[port]};
      }
    }
  });
}

braze_status braze_program_warm_up(const braze_program* program, const braze_dim* dims,
                                   size_t dim_count) {
  return guarded(
      [&] { required(program, "the program")->value.warm_up(ranges_from(dims, dim_count)); });
}

braze_status braze_decoding_create(const braze_program* program, int64_t capacity, int64_t batch,
                                   braze_decoding** decoding) {
  return guarded([&] {
    const Program& whole = required(program, "the program")->value;
    required(decoding, "the place for the result");
    *decoding = new braze_decoding{{whole}, whole.decoding(capacity, batch)};
  });
}

braze_status braze_decoding_run(braze_decoding* decoding, braze_tensor* const* inputs,
                                size_t input_count, braze_tensor** outputs, size_t output_count) {
  return guarded([&] {
    const braze_program& program = required(decoding, "the decoding")->program;
    if (const Tensors given = program.outputs.named(outputs, output_count); !given.empty()) {
      fail_argument("a decoding makes its own outputs, but '{}' is not NULL", given.begin()->first);
    }
    program.outputs.hand_over(decoding->value.run(program.inputs.named(inputs, input_count)),
                              outputs);
  });
}

braze_status braze_decoding_generate(braze_decoding* decoding, braze_tensor* const* inputs,
                                     size_t input_count, const braze_generation_options* options,
                                     braze_token_visitor visit, void* user) {
  return guarded([&] {
    const braze_program& program = required(decoding, "the decoding")->program;
    const braze_generation_options& given = *required(options, "the options");
    required(visit, "the visitor");
    const std::span stops = array(given.stop_tokens, given.stop_token_count, "the stop tokens");
    Generation generation = decoding->value.generate(
        program.inputs.named(inputs, input_count),
        {given.max_tokens,
         {stops.begin(), stops.end()},
         {given.temperature, given.top_k, given.top_p == 0 ? 1 : given.top_p, given.seed}});

    std::optional<std::vector<std::int64_t>> tokens = generation.next();
    while (tokens && visit(tokens->data(), tokens->size(), user) != 0) {
      tokens = generation.next();
    }
  });
}

braze_status braze_decoding_get_length(const braze_decoding* decoding, int64_t* length) {
  return guarded([&] {
    *required(length, "the place for the length") =
        required(decoding, "the decoding")->value.length();
  });
}

braze_status braze_decoding_truncate(braze_decoding* decoding, int64_t length) {
  return guarded([&] { required(decoding, "the decoding")->value.truncate(length); });
}

void braze_decoding_release(braze_decoding* decoding) {
  delete decoding;
}
