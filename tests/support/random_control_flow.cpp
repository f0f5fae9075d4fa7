#include "support/random_control_flow.h"

#include "base/format.h"
#include "support/random.h"

namespace braze::support {
namespace {

constexpr int deepest = 2;

/// Of f32.
struct Vector {
  std::string name;
  std::string size;
};

/// Each draw is a statement of its own, so that no compiler's order of evaluation matters.
class Writer {
 public:
  explicit Writer(std::uint64_t seed) : random_(seed) {}

  std::string program() && {
    line("braze graph 1 dim n, m, p");
    line("input x: f32[n] input picks: i32[p] input s: f32[m]");
    Scope scope = {{{"s", "m"}, {"x", "n"}}, {"n", "p"}, 0};
    add_statements(scope, random_.between(2, 4));

    line(format("output y = {}", scope.vectors.back().name));
    line(format("output z = {}", random_.pick(scope.vectors).name));
    const std::string old = random_.one_in(3) ? "flip(s, 0)" : "s";
    line(format("update s = {} * 0.5 + {}", old, summary(scope.vectors.back())));
    return std::move(text_);
  }

 private:
  /// Each also has `picks`.
  struct Scope {
    std::vector<Vector> vectors;
    std::vector<std::string> sizes;
    int depth;
  };

  void line(const std::string& text) { text_ += text + "\n"; }
  std::string new_name(std::string_view stem) { return format("{}{}", stem, names_++); }

  std::string new_size() {
    std::string size = new_name("k");
    line("dim " + size);
    return size;
  }

  Vector any_vector(const Scope& scope) {
    return random_.one_in(3) ? random_.pick(scope.vectors) : scope.vectors.back();
  }

  static std::string summary(const Vector& x) {
    return format("tanh(sum({}, [0]) * 0.125)", x.name);
  }

  /// How many of the picks are below a limit, which may mention sizes.
  static std::string count_below(const std::string& limit) {
    return format("sum(cast(picks < {}, i64), [0])", limit);
  }

  void define(Scope& scope, const std::string& value, const std::string& size) {
    scope.vectors.push_back({new_name("v"), size});
    line(format("{} = {}", scope.vectors.back().name, value));
  }

  void add_statements(Scope& scope, int count) {
    for (int i = 0; i < count; ++i) {
      using Statement = void (Writer::*)(Scope&);
      const Statement statement =
          scope.depth == deepest || (scope.depth > 0 && !random_.one_in(3))
              ? random_.pick<Statement>({&Writer::mix, &Writer::mix, &Writer::read, &Writer::draw})
              : random_.pick<Statement>({&Writer::read, &Writer::branch, &Writer::loop,
                                         &Writer::loop, &Writer::call, &Writer::draw});
      (this->*statement)(scope);
    }
  }

  void mix(Scope& scope) {
    const Vector x = any_vector(scope);
    const Vector y = random_.pick(scope.vectors);
    define(scope, format("{} * 0.5 + {}", x.name, x.size == y.size ? y.name : summary(y)), x.size);
  }

  void read(Scope& scope) {
    const Vector x = any_vector(scope);
    const std::string size = new_size();
    line(format("read({}) -> [{}]", count_below(format("{}", random_.between(0, 6))), size));
    scope.sizes.push_back(size);
    if (random_.one_in(2)) {
      define(scope, format("iota(f32[{}], 0) * 0.125 + {}", size, summary(x)), size);
    } else {
      const std::string front = format("min({}, {})", size, x.size);
      define(scope, format("window({}, [0], [1], [{}])", x.name, front), front);
    }
  }

  /// The result is the same for any two seeds that differ, since the reference has its own.
  void draw(Scope& scope) {
    const Vector x = any_vector(scope);
    const std::string first = new_name("seed");
    const std::string second = new_name("seed");
    line(format("new_seed() -> {}: u64[] new_seed() -> {}: u64[]", first, second));
    define(scope,
           format("where({} != {}, {}, 0) + floor(random_uniform({}, [{}]))", first, second, x.name,
                  second, x.size),
           x.size);
  }

  /// Declares a region's inputs. The last is `picks`.
  Scope enter(const Scope& outer, const std::vector<Vector>& inputs) {
    for (const auto& [name, size] : inputs) {
      line(format("input {}: f32[{}]", name, size));
    }
    return {inputs, outer.sizes, outer.depth + 1};
  }

  void add_body(Scope& inner) {
    line("input picks: i32[p]");
    add_statements(inner, random_.between(0, 2));
  }

  /// A region that takes x, and gives something of its size or of any.
  void add_region(const Scope& outer, const Vector& x, bool keeps_size) {
    line("{");
    Scope inner = enter(outer, {{"a", x.size}});
    add_body(inner);
    const Vector& last = inner.vectors.back();
    line(format("output r = {}",
                keeps_size && last.size != x.size ? "a - " + summary(last) : last.name));
    line("}");
  }

  void call(Scope& scope) { call_or_branch(scope, "call(", 1); }

  void branch(Scope& scope) {
    const std::string size = random_.pick(scope.sizes);
    call_or_branch(scope, format("if({} % 2, ", size), 2);
  }

  void call_or_branch(Scope& scope, const std::string& start, int regions) {
    const Vector x = any_vector(scope);
    const bool keeps_size = random_.one_in(2);
    const std::string size = keeps_size ? x.size : new_size();
    const Vector result = {new_name("v"), size};
    line(format("{}[{}, picks]) -> {}: f32[{}]", start, x.name, result.name, size));
    for (int region = 0; region < regions; ++region) {
      line(region == 0 ? "" : "else");
      add_region(scope, x, keeps_size);
    }
    scope.vectors.push_back(result);
  }

  /// It carries one vector, which may grow, scans another, and collects a number.
  void loop(Scope& scope) {
    const Vector x = any_vector(scope);
    const Vector scanned = random_.pick(scope.vectors);
    const std::string steps = format("min({}, {})", scanned.size, random_.between(1, 4));
    const bool grows = random_.one_in(2);
    const bool is_conditional = random_.one_in(2);

    const std::string counter = new_name("i");
    const std::string last_size = grows ? new_size() : x.size;
    const std::string taken = is_conditional ? new_size() : steps;
    const Vector last = {new_name("v"), last_size};
    const Vector collected = {new_name("v"), taken};
    line(format("loop({}, [{}], [{}], [picks], counter = {}{}) -> {}: f32[{}], {}: f32[{}] {{",
                steps, x.name, scanned.name, counter, is_conditional ? ", conditional" : "",
                last.name, last.size, collected.name, collected.size));

    Scope inner = enter(scope, {{"a", grows ? new_size() : x.size}});
    inner.sizes.push_back(counter);
    line("input element: f32[]");
    add_body(inner);
    if (is_conditional) {
      line(format("output more = {} < 3", count_below(counter + " + 1")));
    }
    const std::string next = format("a * 0.5 + element * {}", summary(inner.vectors.back()));
    line(grows ? format("output next = concatenate([{}, reshape(element, [1])], 0)", next)
               : "output next = " + next);
    line(format("output seen = {} }}", summary(any_vector(inner))));

    scope.vectors.push_back(collected);
    scope.vectors.push_back(last);
    if (random_.one_in(2)) {
      mix(scope);
    }
  }

  Random random_;
  std::string text_;
  int names_ = 0;
};

}  // namespace

std::string random_control_flow(std::uint64_t seed) {
  return Writer(seed).program();
}

reference::Arrays control_flow_inputs(std::uint64_t seed) {
  Random random(~seed);
  const auto vector_of = [&](DType type, double scale) {
    std::vector<double> values(random.pick({0, 1, 2, 3, 5, 8, 17}));
    for (double& value : values) {
      value = scale * (random.real() + 0.5);
    }
    const auto rounded = reference::Array::from_doubles(type, {std::ssize(values)}, values);
    return reference::Array::from_bytes(type, rounded.shape, rounded.to_bytes());
  };
  return {{"x", vector_of(f32, 1)}, {"picks", vector_of(i32, 5)}, {"s", vector_of(f32, 1)}};
}

}  // namespace braze::support
