#include "api/graph/stages.h"

#include <algorithm>

#include "api/jit/access.h"
#include "base/overloaded.h"
#include "compiler/compile.h"
#include "onnx/flow.h"

namespace braze {

using plan::Form;
using plan::Forms;

Form form_of(const Port& port) {
  Form form{port.dtype, {}};
  for (const std::string& size : port.shape) {
    const bool is_number = size.find_first_not_of("0123456789") == std::string::npos;
    form.shape.push_back(is_number ? std::stoll(size) : Form::open);
  }
  return form;
}

std::shared_ptr<const Origin> stage_origin(const onnx::Model& model, std::size_t index,
                                           const Forms& forms) {
  const onnx::Stage& stage = model.flow()->stages.at(index);
  std::vector<onnx::ValueInfo> inputs;
  for (const Form& form : forms) {
    std::vector<onnx::Dimension> shape;
    for (const std::int64_t size : form.shape) {
      shape.push_back({size == Form::open ? std::nullopt : std::optional(size), ""});
    }
    inputs.push_back({stage.graph.inputs.at(inputs.size()).name, "tensor",
                      onnx::element_code(form.type), std::move(shape)});
  }
  return origin_of(model.stage(stage, inputs));
}

Stages::Stages(onnx::Model model, const Program::State& whole, std::vector<StagePlans> planned)
    : model_(std::move(model)),
      whole_(whole),
      binder_(compiler::signature_of(model_.signature())),
      versions_(flow().stages.size()) {
  for (auto& [index, forms, plans] : planned) {
    versions_.at(index).push_back({std::move(forms), std::move(plans)});
  }
}

std::shared_ptr<const Stages::Compiled> Stages::compiled_for(std::size_t index, const Forms& actual,
                                                             std::span<const FixedAxes> expected) {
  const std::scoped_lock lock(mutex_);
  std::vector<Version>& versions = versions_[index];
  const auto find = [&](bool (Form::*suits)(const Form&) const) {
    return std::ranges::find_if(versions, [&](const Version& each) {
      return std::ranges::equal(each.forms, actual, suits);
    });
  };

  if (const auto found = find(&Form::serves); found != versions.end()) {
    if (const Plans* plans = std::get_if<Plans>(&found->state)) {
      found->state = start(stage_origin(model_, index, found->forms), *plans);
    }
    return std::get<std::shared_ptr<const Compiled>>(found->state);
  }

  const auto like = find(&Form::is_like);
  Forms forms = actual;
  for (std::size_t input = 0; input < forms.size(); ++input) {
    Form& form = forms[input];
    for (std::size_t axis = 0; axis < form.shape.size() && !form.holds_sizes; ++axis) {
      form.shape[axis] = expected[input][axis] ? form.shape[axis] : Form::open;
    }
    form = like != versions.end() ? form.widened_to(like->forms[input]) : form;
  }

  const auto origin = stage_origin(model_, index, forms);
  Plans plans = likely_plans(*origin, Access::context(whole_.device).device().target());
  std::ranges::for_each(plans.plans,
                        [&](plan::Compiled& each) { precede(each, whole_.before_compiling); });
  auto compiled = start(origin, std::move(plans));
  // A bundle's version stays, since the wider one may find no compiler.
  const bool replaces = like != versions.end() && !whole_.before_compiling;
  (replaces ? *like : versions.emplace_back()) = Version{std::move(forms), compiled};
  return compiled;
}

std::shared_ptr<const Stages::Compiled> Stages::start(const std::shared_ptr<const Origin>& origin,
                                                      Plans plans) const {
  Compiled compiled = {
      make_program(origin, whole_.device, std::move(plans), whole_.before_compiling, &whole_), {}};
  for (const Port& output : compiled.program.outputs()) {
    const std::vector<std::int64_t> shape = form_of(output).shape;
    FixedAxes& fixed = compiled.outputs.emplace_back();
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      fixed[axis] = shape[axis] != Form::open;
    }
  }
  return std::make_shared<const Compiled>(std::move(compiled));
}

std::vector<StagePlans> Stages::plans() {
  const std::scoped_lock lock(mutex_);
  std::vector<StagePlans> all;
  for (std::size_t index = 0; index < versions_.size(); ++index) {
    for (const auto& [forms, state] : versions_[index]) {
      all.push_back({index, forms,
                     match(
                         state, [](const Plans& plans) { return plans; },
                         [](const std::shared_ptr<const Compiled>& compiled) {
                           return plans_of(compiled->program);
                         })});
    }
  }
  return all;
}

}  // namespace braze
