// A call of one compiled part of a PyTorch graph, on PyTorch's stream and with its allocator.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <utility>

#include "arrays.h"
#include "bindings.h"
#include "braze/explain.h"

namespace braze::python {
namespace {

/// The program sees each tensor with its axes in this order, which is that of its memory.
using Orders = std::vector<std::vector<int>>;

struct Region {
  Program program;
  Orders input_orders;
  Orders output_orders;
  /// Of the latest call, under the GIL. Most are weights, which the next call passes again.
  std::vector<Tensor> latest_arguments = {};
  /// In a training loop, PyTorch's allocator mostly gives the same addresses again.
  std::vector<std::optional<Tensor>> latest_results = {};
};

/// An input that nothing reads, and that gives the program a number as its size.
Tensor placeholder(const Stream& stream, std::int64_t size) {
  static bool unread = false;
  return Tensor::wrap(stream, boolean, {size}, &unread, {0});
}

const ExchangeApi& exchange_api_of(nb::handle tensor) {
  const ExchangeApi* api = protocols_of(tensor).exchange;
  if (api == nullptr) {
    const nb::str version(nb::module_::import_("torch").attr("__version__"));
    throw Error(ErrorKind::unsupported, std::string("PyTorch ") + version.c_str() +
                                            " has no DLPack exchange table that Braze knows");
  }
  return *api;
}

std::vector<Tensor> arguments_of(Region& region, const ExchangeApi& api, const Stream& stream,
                                 const nb::tuple& inputs, const nb::tuple& sizes) {
  const std::vector<Tensor> known = std::exchange(region.latest_arguments, {});
  std::vector<Tensor> arguments;
  arguments.reserve(inputs.size() + sizes.size());
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    arguments.push_back(view_exchanged(api, inputs[index], stream, region.input_orders.at(index),
                                       index < known.size() ? &known[index] : nullptr));
  }
  for (const nb::handle size : sizes) {
    arguments.push_back(placeholder(stream, nb::cast<std::int64_t>(size)));
  }
  return arguments;
}

void run(Region& region, const nb::tuple& inputs, const nb::tuple& sizes,
         const nb::tuple& outputs) {
  const ExchangeApi& api = exchange_api_of(outputs[0]);
  const Stream stream = current_stream(api, region.program.device());
  std::vector<Tensor> arguments = arguments_of(region, api, stream, inputs, sizes);

  const std::vector<std::optional<Tensor>> known = std::exchange(region.latest_results, {});
  std::vector<std::optional<Tensor>> results;
  results.reserve(outputs.size());
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    results.emplace_back(view_exchanged(api, outputs[index], stream, region.output_orders.at(index),
                                        index < known.size() ? &*known[index] : nullptr));
  }

  const auto allocate = [&](DType dtype, const Extents& shape) {
    return allocate_exchanged(api, stream, dtype, shape);
  };
  without_gil([&] {
    region.program.call(arguments, {.stream = stream,
                                    .outputs = results,
                                    .allocate = allocate,
                                    .fails_late = true,
                                    .allows_overlap = true});
  });
  region.latest_arguments = std::move(arguments);
  region.latest_results = std::move(results);
}

/// Appends the steps of such a call to the profile, and leaves the tensors as they are.
void add_to(Explanation& profile, Region& region, const nb::tuple& inputs, const nb::tuple& sizes,
            const nb::tuple& outputs) {
  const ExchangeApi& api = exchange_api_of(outputs[0]);
  const Stream stream = current_stream(api, region.program.device());
  const std::vector<Port> ports = region.program.inputs();
  Tensors named;
  for (const Tensor& argument : arguments_of(region, api, stream, inputs, sizes)) {
    named.emplace(ports[named.size()].name, argument);
  }
  profile = without_gil([&] {
    return explain(region.program, {.inputs = named, .profile = true, .earlier = profile});
  });
}

/// The pairs of tensors whose spans meet, and of which one is among the first `written`.
std::vector<std::pair<std::size_t, std::size_t>> overlapping_spans(const nb::tuple& tensors,
                                                                   std::size_t written) {
  struct Span {
    std::uintptr_t begin;
    std::uintptr_t end;
    std::size_t place;
  };
  const ExchangeApi& api = exchange_api_of(tensors[0]);
  std::vector<Span> spans;
  for (std::size_t place = 0; place < tensors.size(); ++place) {
    if (const auto [begin, end] = span_exchanged(api, tensors[place]); begin != end) {
      spans.push_back({begin, end, place});
    }
  }
  std::ranges::sort(spans, {}, &Span::begin);

  std::vector<std::pair<std::size_t, std::size_t>> pairs;
  for (auto first = spans.begin(); first != spans.end(); ++first) {
    for (auto later = first + 1; later != spans.end() && later->begin < first->end; ++later) {
      if (std::min(first->place, later->place) < written) {
        pairs.emplace_back(later->place, first->place);
      }
    }
  }
  return pairs;
}

}  // namespace

void bind_region(nb::module_& module) {
  nb::class_<Region>(module, "Region", nb::is_weak_referenceable(), not_public)
      .def(nb::init<Program, Orders, Orders>(), "program"_a, "input_orders"_a, "output_orders"_a)
      .def("run", &run);
  nb::class_<Explanation>(module, "Profile", not_public)
      .def(nb::init<>())
      .def("add", &add_to)
      .def("__str__", &profile_text);
  module.def("overlapping_spans", &overlapping_spans, not_public);
}

}  // namespace braze::python
