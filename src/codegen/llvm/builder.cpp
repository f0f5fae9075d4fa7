#include "codegen/llvm/builder.h"

#include <bit>
#include <numeric>
#include <tuple>
#include <utility>

namespace braze::codegen::llvm {
namespace {

bool is_native_float(DType type) {
  return type == f32 || type == f64;
}

std::string element_name(DType type) {
  if (is_native_float(type)) {
    return type == f32 ? "float" : "double";
  }
  return type == boolean ? "i1" : braze::format("i{}", 8 * size_of(type));
}

/// LLVM reads the constants of both float types as the bits of a double.
std::string literal(Scalar value) {
  if (is_native_float(value.type())) {
    return braze::format("0x{:016X}", std::bit_cast<std::uint64_t>(value.as_double()));
  }
  return is_narrow_float(value.type()) ? std::to_string(value.bits()) : to_string(value);
}

/// The one of three instructions that suits the operand.
std::string_view by_type(const Operand& a, std::string_view floating, std::string_view with_sign,
                         std::string_view without_sign) {
  if (is_float(a.type.element)) {
    return floating;
  }
  return is_signed_integer(a.type.element) ? with_sign : without_sign;
}

Operand compare(std::string_view instruction, const Operand& a, const Term& b) {
  Operand result = binary(instruction, a, b);
  result.type.element = boolean;
  return result;
}

}  // namespace

std::string to_string(const Operand& operand) {
  return type_name(operand.type) + " " + operand.text;
}

std::string type_name(Type type) {
  const std::string element = element_name(type.element);
  return type.lanes == 1 ? element : braze::format("<{} x {}>", type.lanes, element);
}

std::string type_suffix(Type type) {
  const std::string element =
      is_native_float(type.element) ? braze::to_string(type.element) : element_name(type.element);
  return type.lanes == 1 ? element : braze::format("v{}{}", type.lanes, element);
}

std::string Builder::assign(std::string& code, const std::string& instruction) {
  std::string name = fresh("%v");
  code += braze::format("  {} = {}\n", name, instruction);
  return name;
}

std::string Builder::broadcast(std::string& code, const Operand& scalar, int lanes) {
  const std::string type = type_name({scalar.type.element, lanes});
  const std::string first =
      assign(code, braze::format("insertelement {} poison, {}, i32 0", type, scalar));
  return assign(
      code, braze::format("shufflevector {0} {1}, {0} poison, <{2} x i32> zeroinitializer", type,
                          first, lanes));
}

Operand Builder::constant(Scalar value, int lanes) {
  Operand scalar{this, {value.type()}, literal(value)};
  if (lanes == 1) {
    return scalar;
  }

  const Type type{value.type(), lanes};
  if (value.bits() == 0) {
    return {this, type, "zeroinitializer"};
  }

  // LLVM 16 has no short way to write the same constant in every lane.
  std::string& name = vector_constants_[type_name(type) + scalar.text];
  if (name.empty()) {
    name = broadcast(entry_, scalar, lanes);
  }
  return {this, type, name};
}

Operand Builder::ramp(Type type, std::int64_t step) {
  std::vector<Operand> lanes;
  lanes.reserve(type.lanes);
  for (std::uint64_t lane = 0; lane < type.lanes; ++lane) {
    lanes.push_back(
        constant(Scalar::from_integer(type.element, static_cast<std::int64_t>(lane * step))));
  }
  return type.lanes == 1 ? lanes.front() : Operand{this, type, "<" + join(lanes) + ">"};
}

Operand Builder::splat(const Operand& scalar, int lanes) {
  if (lanes == 1) {
    return scalar;
  }
  return {this, {scalar.type.element, lanes}, broadcast(code_, scalar, lanes)};
}

std::string Builder::allocate(DType element, std::int64_t count) {
  return assign(entry_, braze::format("alloca [{} x {}], align 64", count, element_name(element)));
}

std::string Builder::offset(const std::string& pointer, DType element, const Operand& index) {
  // Not inbounds: a masked access may start anywhere.
  return assign(
      code_, braze::format("getelementptr {}, ptr {}, {}", element_name(element), pointer, index));
}

Operand Builder::load(Type type, const std::string& pointer) {
  return define(type, "load {}, ptr {}, align {}", type_name(type), pointer, size_of(type.element));
}

void Builder::store(const Operand& value, const std::string& pointer) {
  write("store {}, ptr {}, align {}", value, pointer, size_of(value.type.element));
}

Operand Builder::call(const std::string& function, const std::vector<Operand>& arguments) {
  const Type type = arguments.front().type;
  const std::string name = type_name(type);

  // Without nobuiltin, LLVM trades one function of libm for another that we may not import.
  declare(braze::format("declare {} @{}({}){}", name, function,
                        join(std::vector(arguments.size(), name)),
                        function.starts_with("llvm.") ? "" : " nobuiltin nounwind memory(none)"));
  return define(type, "call {} @{}({})", name, function, join(arguments));
}

Operand Builder::intrinsic(std::string_view name, const std::vector<Operand>& arguments) {
  return call(braze::format("llvm.{}.{}", name, type_suffix(arguments.front().type)), arguments);
}

void Builder::start_block(const std::string& label) {
  code_ += label + ":\n";
  block_ = label;
}

void Builder::branch(const Operand& condition, const std::function<void()>& then,
                     const std::function<void()>& otherwise, bool is_rare) {
  const std::string name = fresh("if");
  write("br {0}, label %{1}.then, label %{1}.else{2}", condition, name,
        is_rare ? R"(, !prof !{!"branch_weights", i32 1, i32 10000})" : "");

  start_block(name + ".then");
  then();
  write("br label %{}.end", name);

  start_block(name + ".else");
  otherwise();
  write("br label %{}.end", name);

  start_block(name + ".end");
}

Operand Builder::choose(const Operand& condition, const std::function<Operand()>& then,
                        const std::function<Operand()>& otherwise) {
  Type type{};
  std::vector<std::string> incoming;
  const auto take = [&](const Operand& value) {
    type = value.type;
    incoming.push_back(braze::format("[{}, %{}]", value.text, block_));
  };

  branch(condition, [&] { take(then()); }, [&] { take(otherwise()); });
  return define(type, "phi {} {}", type_name(type), join(incoming));
}

std::string Builder::unroll_hint(int unroll) {
  if (unroll == 0) {
    return "";
  }

  const std::string hint = unroll == 1
                               ? R"(!"llvm.loop.unroll.disable")"
                               : braze::format(R"(!"llvm.loop.unroll.count", i32 {})", unroll);
  const std::size_t id = metadata_.size();
  metadata_.push_back(braze::format("!{0} = distinct !{{!{0}, !{{{1}}}}}", id, hint));
  return braze::format(", !llvm.loop !{}", id);
}

// The test is at the bottom, which is the form that LLVM's loop passes need.
void Builder::loop(const Operand& begin, const Operand& end, const Operand& step, int unroll,
                   const std::function<void(const Operand&)>& body) {
  const std::string name = fresh("loop");
  const Operand next{this, {i64}, "%" + name + ".next"};
  const std::string before = block_;
  write("br {0}, label %{1}, label %{1}.end", begin < end, name);

  start_block(name);
  const Operand variable =
      define({i64}, "phi i64 [{}, %{}], [{}, %{}.latch]", begin.text, before, next.text, name);
  body(variable);
  write("br label %{}.latch", name);

  start_block(name + ".latch");
  write("{} = add nuw nsw {}, {}", next.text, variable, step.text);
  write("br {0}, label %{1}, label %{1}.end{2}", next < end, name, unroll_hint(unroll));

  start_block(name + ".end");
}

void Builder::repeat(const Operand& count, const std::function<void(const Operand&)>& body) {
  loop(index(0), count, index(1), 1, body);
}

void Builder::outline(const std::vector<std::string>& parameters,
                      const std::function<void()>& body) {
  const std::string function =
      braze::format("fastcc void @{}({})", fresh("outlined."), join(parameters));
  write("call {}", function);

  auto callers =
      std::make_tuple(std::exchange(entry_, {}), std::exchange(code_, {}),
                      std::exchange(block_, "entry"), std::exchange(vector_constants_, {}));
  body();
  // LLVM finds too late that what it spills needs an aligned stack.
  functions_ += braze::format("define internal {} noinline alignstack(64) #0 {{\n{}}}\n\n",
                              function, this->body());
  std::tie(entry_, code_, block_, vector_constants_) = std::move(callers);
}

std::string Builder::body() const {
  return "entry:\n" + entry_ + code_ + "  ret void\n";
}

std::string Builder::trailer() const {
  const auto line = [](const std::string& text) { return text + "\n"; };
  return functions_ + join(declarations_, "", line) + join(metadata_, "", line);
}

Operand Term::like(const Operand& other) const {
  if (operand_) {
    return *operand_;
  }
  return other.builder->constant(Scalar::from_double(other.type.element, number_),
                                 other.type.lanes);
}

Operand binary(std::string_view instruction, const Operand& a, const Term& b) {
  return a.builder->define(a.type, "{} {}, {}", instruction, a, b.like(a).text);
}

Operand operator-(const Operand& a) {
  return is_float(a.type.element) ? a.builder->define(a.type, "fneg {}", a)
                                  : constant_like(a, 0) - a;
}

Operand operator+(const Operand& a, const Term& b) {
  return binary(by_type(a, "fadd", "add", "add"), a, b);
}

Operand operator-(const Operand& a, const Term& b) {
  return binary(by_type(a, "fsub", "sub", "sub"), a, b);
}

Operand operator*(const Operand& a, const Term& b) {
  return binary(by_type(a, "fmul", "mul", "mul"), a, b);
}

Operand operator/(const Operand& a, const Term& b) {
  return binary(by_type(a, "fdiv", "sdiv", "udiv"), a, b);
}

Operand operator%(const Operand& a, const Term& b) {
  return binary(by_type(a, "frem", "srem", "urem"), a, b);
}

Operand operator~(const Operand& a) {
  return a ^ a.builder->constant(Scalar::from_integer(a.type.element, -1), a.type.lanes);
}

Operand operator&(const Operand& a, const Term& b) {
  return binary("and", a, b);
}

Operand operator|(const Operand& a, const Term& b) {
  return binary("or", a, b);
}

Operand operator^(const Operand& a, const Term& b) {
  return binary("xor", a, b);
}

Operand operator<<(const Operand& a, const Term& b) {
  return binary("shl", a, b);
}

Operand operator>>(const Operand& a, const Term& b) {
  return binary(is_signed_integer(a.type.element) ? "ashr" : "lshr", a, b);
}

Operand operator<(const Operand& a, const Term& b) {
  return compare(by_type(a, "fcmp olt", "icmp slt", "icmp ult"), a, b);
}

Operand operator<=(const Operand& a, const Term& b) {
  return compare(by_type(a, "fcmp ole", "icmp sle", "icmp ule"), a, b);
}

Operand operator>(const Operand& a, const Term& b) {
  return b.like(a) < a;
}

Operand operator>=(const Operand& a, const Term& b) {
  return b.like(a) <= a;
}

Operand equal(const Operand& a, const Term& b) {
  return compare(by_type(a, "fcmp oeq", "icmp eq", "icmp eq"), a, b);
}

Operand not_equal(const Operand& a, const Term& b) {
  return compare(by_type(a, "fcmp une", "icmp ne", "icmp ne"), a, b);
}

Operand is_nan(const Operand& a) {
  return compare("fcmp uno", a, 0);
}

Operand select(const Operand& condition, const Operand& then, const Term& otherwise) {
  return then.builder->define(then.type, "select {}, {}, {}", condition, then,
                              otherwise.like(then));
}

Operand select(const Operand& condition, double then, const Operand& otherwise) {
  return select(condition, constant_like(otherwise, then), otherwise);
}

Operand at_most(const Operand& a, const Term& limit) {
  return select(limit.like(a) < a, limit.like(a), a);
}

Operand at_least(const Operand& a, const Term& limit) {
  return select(a < limit, limit.like(a), a);
}

Operand multiply_add(const Operand& a, const Term& b, const Term& c) {
  return a.builder->intrinsic("fmuladd", {a, b.like(a), c.like(a)});
}

Operand magnitude(const Operand& a) {
  return a.builder->intrinsic("fabs", {a});
}

Operand permute(const Operand& first, const Operand& second, const std::vector<int>& lanes) {
  const Type type{first.type.element, static_cast<int>(lanes.size())};
  if (type.lanes == 1) {
    return first.builder->define(type, "extractelement {}, i32 {}",
                                 lanes[0] < first.type.lanes ? first : second,
                                 lanes[0] % first.type.lanes);
  }
  const std::string numbers =
      join(lanes, ", ", [](int lane) { return braze::format("i32 {}", lane); });
  return first.builder->define(type, "shufflevector {}, {}, <{} x i32> <{}>", first, second,
                               type.lanes, numbers);
}

Operand slice(const Operand& vector, int first, int count) {
  std::vector<int> lanes(count);
  std::iota(lanes.begin(), lanes.end(), first);
  return count == vector.type.lanes ? vector : permute(vector, vector, lanes);
}

Operand convert(std::string_view instruction, const Operand& a, DType element) {
  const Type type{element, a.type.lanes};
  return a.builder->define(type, "{} {} to {}", instruction, a, type_name(type));
}

Operand reinterpret(const Operand& a, DType element) {
  if (element_name(element) == element_name(a.type.element)) {
    return {a.builder, {element, a.type.lanes}, a.text};
  }
  return convert("bitcast", a, element);
}

}  // namespace braze::codegen::llvm
