#include <algorithm>
#include <charconv>
#include <functional>

#include "base/format.h"
#include "base/lexer.h"
#include "loops/intrinsics.h"
#include "loops/scope.h"
#include "loops/text.h"
#include "loops/verify.h"
#include "symbolic/parse.h"

namespace braze::loops {
namespace {

using Symbols = Scope<std::string, Expr>;

/// A symbol as the text declares it, before what it names has been read.
struct Declaration {
  std::string name;
  std::optional<sym::Interval> range;
  std::optional<std::int64_t> divisor;
};

class Parser {
 public:
  Parser(std::string_view text, const std::string& origin) : lexer_(text, origin) {}

  Kernel parse() {
    lexer_.expect("kernel_ir");
    if (const std::int64_t version = lexer_.integer(); version < 1 || version > text_version) {
      lexer_.fail(
          format("this is version {} of the kernel IR, and only versions 1 to {} can be read",
                 version, text_version));
    }
    lexer_.expect("kernel");
    kernel_.name = lexer_.name();

    for (const Expr& symbol : {thread_index(), warp_index(), block_index(), block_count()}) {
      indices_.define(symbol.name(), symbol);
    }
    while (lexer_.peek().text != "{") {
      parse_setting();
    }
    if (!has_arguments_) {
      for (const Expr& size : host_order_) {
        define(indices_, size.name(), size);
        kernel_.sizes.push_back({size, size});
      }
    }

    kernel_.body = block();
    if (!lexer_.at_end()) {
      lexer_.fail_expected("the end of the text");
    }
    return std::move(kernel_);
  }

 private:
  void parse_setting() {
    if (lexer_.accept("size")) {
      host_order_.push_back(declare(host_, declaration()));
    } else if (lexer_.accept("arguments")) {
      parse_arguments();
    } else if (lexer_.accept("global")) {
      declare_buffer(Space::global);
    } else if (lexer_.accept("map")) {
      kernel_.maps.push_back(map());
    } else if (lexer_.accept("ping_pong")) {
      kernel_.ping_pong = true;
    } else if (lexer_.accept("staggers")) {
      kernel_.staggers = true;
    } else if (lexer_.accept("coarse_functions")) {
      kernel_.has_coarse_functions = true;
    } else if (lexer_.accept("condition")) {
      kernel_.condition = expr(host_);
    } else if (lexer_.accept("blocks")) {
      kernel_.blocks = expr(host_);
    } else if (lexer_.accept("threads")) {
      kernel_.threads = small_integer();
    } else if (lexer_.accept("cluster")) {
      kernel_.cluster = small_integer();
    } else if (lexer_.accept("resident_blocks")) {
      kernel_.resident_blocks = small_integer();
    } else if (lexer_.accept("index_type")) {
      kernel_.index_type = lexer_.dtype();
    } else if (lexer_.accept("shared_bytes")) {
      kernel_.shared_bytes = lexer_.integer();
    } else if (lexer_.accept("narrow_results")) {
      approximates_all_ = true;
    } else {
      lexer_.fail_expected("a size, a global buffer, a setting or '{'");
    }
  }

  void parse_arguments() {
    has_arguments_ = true;
    lexer_.expect("{");
    while (!lexer_.accept("}")) {
      const Expr symbol = declare(indices_, declaration());
      lexer_.expect(":");
      const DType type = lexer_.dtype();
      lexer_.expect("=");
      kernel_.sizes.push_back({symbol, expr(host_), type});
    }
  }

  /// Calls `parse` in a scope of its own, in which more blocks may nest.
  void in_scope(const std::function<void()>& parse) {
    if (values_.depth() == max_nesting) {
      lexer_.fail(format("blocks are nested more than {} deep", max_nesting));
    }
    indices_.enter();
    values_.enter();
    buffers_.enter();
    parse();
    indices_.leave();
    values_.leave();
    buffers_.leave();
  }

  Block statements_until(std::string_view end) {
    lexer_.expect("{");
    Block statements;
    while (!lexer_.accept(end)) {
      statements.push_back(statement());
    }
    return statements;
  }

  Block block() {
    Block statements;
    in_scope([&] { statements = statements_until("}"); });
    return statements;
  }

  Statement statement() {
    if (lexer_.accept("let")) {
      return {let()};
    }
    if (lexer_.accept("index")) {
      return {let_index()};
    }
    if (lexer_.accept("checked")) {
      return {let_checked()};
    }
    if (lexer_.accept("quotient")) {
      return {let_quotient()};
    }
    if (lexer_.accept("store")) {
      Access target = access();
      lexer_.expect("=");
      return {Store{std::move(target), value(), lexer_.accept("atomic_add")}};
    }
    if (lexer_.accept("prefetch")) {
      const Access wanted = access();
      return {Prefetch{wanted.buffer, wanted.index}};
    }
    if (lexer_.accept("for")) {
      return {loop()};
    }
    if (lexer_.accept("if")) {
      return {Branch{expr(indices_), block(), lexer_.accept("else") ? block() : Block()}};
    }
    if (lexer_.accept("barrier")) {
      return {Barrier{lexer_.accept("among") ? small_integer() : 0}};
    }
    if (lexer_.accept("shared")) {
      return {Allocate{declare_buffer(Space::shared)}};
    }
    if (lexer_.accept("local")) {
      return {Allocate{declare_buffer(Space::local)}};
    }
    if (lexer_.accept("mma")) {
      return {MatrixMultiply{named(buffers_, "buffer"), tile_operand(), tile_operand(),
                             lexer_.accept("async"), lexer_.accept("overwriting"),
                             lexer_.accept("tf32")}};
    }
    if (lexer_.accept("copy")) {
      return {tile_copy()};
    }
    if (lexer_.accept("load_tile")) {
      return {tile_load()};
    }
    if (lexer_.accept("intrinsic")) {
      return {intrinsic()};
    }
    if (lexer_.accept("pipeline")) {
      return {pipeline()};
    }
    if (lexer_.accept("async_copy")) {
      Access target = access();
      lexer_.expect("=");
      return {AsyncCopy{std::move(target), access()}};
    }
    if (lexer_.accept("await_copies")) {
      return {AwaitCopies{small_integer()}};
    }
    lexer_.fail_expected("a statement or '}'");
  }

  Let let() {
    const std::string name = lexer_.name();
    lexer_.expect(":");
    const Value result{value_count_++, type()};
    lexer_.expect("=");
    Definition defined = definition(result.type);
    define(values_, name, result);
    return {result, std::move(defined)};
  }

  LetIndex let_index() {
    const Declaration declared = declaration();
    lexer_.expect("=");
    const Expr index = expr(indices_);
    const std::int64_t divisor = std::max<std::int64_t>(index.divisor(), 1);
    return {declare(indices_, declared, index.bounds(), divisor), index};
  }

  LetChecked let_checked() {
    const Declaration declared = declaration();
    lexer_.expect("=");
    const Value checked = value();
    lexer_.expect("below");
    const Expr limit = expr(indices_);
    return {declare(indices_, declared, {-1, sym::no_upper_bound}), checked, limit};
  }

  LetQuotient let_quotient() {
    const Declaration declared = declaration();
    lexer_.expect("=");
    const Expr dividend = expr(indices_);
    lexer_.expect("by");
    const Expr multiplier = expr(indices_);
    return {declare(indices_, declared), dividend, multiplier};
  }

  Loop loop() {
    const Declaration declared = declaration();
    Loop result;
    lexer_.expect("=");
    result.begin = expr(indices_);
    lexer_.expect("to");
    result.end = expr(indices_);
    result.step = lexer_.accept("step") ? expr(indices_) : 1;
    result.unroll = lexer_.accept("unroll") ? small_integer() : 0;

    indices_.enter();
    result.variable = declare(indices_, declared);
    result.body = block();
    indices_.leave();
    return result;
  }

  MatrixMultiply::Operand tile_operand() {
    lexer_.expect(",");
    return {named(buffers_, "buffer"), lexer_.peek().text == "[" ? bracketed() : 0,
            lexer_.accept("transposed")};
  }

  TileCopy tile_copy() {
    TileCopy copy{named(buffers_, "buffer")};
    in_scope([&] {
      lexer_.expect("[");
      copy.row = declare(indices_, declaration());
      lexer_.expect(",");
      copy.column = declare(indices_, declaration());
      lexer_.expect("]");
      copy.down = lexer_.accept("down");
      copy.body = statements_until("yield");
      copy.value = value();
      lexer_.expect("}");
    });
    return copy;
  }

  /// `name(item, ...)`, or nothing.
  template <typename Parse>
  auto list(std::string_view name, const Parse& item) {
    std::vector<decltype(item())> items;
    if (lexer_.accept(name)) {
      lexer_.expect("(");
      do {
        items.push_back(item());
      } while (lexer_.accept(","));
      lexer_.expect(")");
    }
    return items;
  }

  std::vector<Expr> exprs(std::string_view name, const Symbols& symbols) {
    return list(name, [&] { return expr(symbols); });
  }

  View view(const Symbols& symbols) {
    const BufferId buffer = named(buffers_, "buffer");
    return {buffer, lexer_.accept("offset") ? expr(symbols) : 0, exprs("extents", symbols),
            exprs("strides", symbols)};
  }

  MapArgument map() {
    auto [buffer, offset, extents, strides, windows] = view(host_);
    const auto number = [this] { return small_integer(); };
    TensorMap<Expr> layout{kernel_.buffers[buffer].element,
                           offset,
                           extents,
                           strides,
                           list("box", number),
                           lexer_.accept("swizzle") ? number() : 0,
                           list("steps", number)};
    if (std::vector<Expr> lower = exprs("lower", host_); !lower.empty()) {
      layout.window = {std::move(lower), exprs("upper", host_)};
    }
    return {buffer, std::move(layout)};
  }

  TileLoad tile_load() {
    const BufferId tile = named(buffers_, "buffer");
    lexer_.expect("=");
    View from = view(indices_);
    while (lexer_.accept("windows")) {
      from.windows.push_back({expr(indices_), lexer_.accept("before") ? expr(indices_) : 0,
                              lexer_.accept("step") ? small_integer() : 1});
    }
    TileLoad load{tile, std::move(from), exprs("start", indices_)};
    if (lexer_.accept("pieces")) {
      load.pieces = small_integer();
      lexer_.expect("apart");
      load.apart = expr(indices_);
    }
    load.is_needed = lexer_.accept("if") ? expr(indices_) : 1;
    return load;
  }

  Intrinsic intrinsic() {
    const std::string name = lexer_.name();
    const auto* const found = std::ranges::find(intrinsics, name, &IntrinsicInfo::name);
    if (found == intrinsics.end()) {
      lexer_.fail(format("there is no intrinsic '{}'", name));
    }

    Intrinsic call{static_cast<Intrinsic::Op>(found - intrinsics.begin()), small_integer()};
    while (lexer_.accept("on")) {
      call.places.push_back({named(buffers_, "buffer"), bracketed()});
    }
    call.arguments = exprs("with", indices_);
    return call;
  }

  Pipeline pipeline() {
    const Declaration declared = declaration();
    Pipeline result;
    lexer_.expect("to");
    result.steps = expr(indices_);
    lexer_.expect("stages");
    result.stages = small_integer();
    in_scope([&] {
      result.variable = declare(indices_, declared);
      result.load = statements_until("}");
      lexer_.expect("compute");
      result.compute = block();
    });
    return result;
  }

  Definition definition(const Type& type) {
    if (lexer_.accept("literal")) {
      return Literal{lexer_.scalar(type.element)};
    }
    if (lexer_.accept("from_index")) {
      return FromIndex{expr(indices_), lexer_.accept("step") ? lexer_.integer() : 0};
    }
    if (lexer_.accept("load")) {
      return Load{access()};
    }

    const bool is_approximate = lexer_.accept("approximate");
    const std::string name = lexer_.name();
    lexer_.expect("(");
    Definition result = is_approximate ? Apply{operation(name), values(), true} : call(name);
    lexer_.expect(")");
    return result;
  }

  Definition call(const std::string& name) {
    if (name == "pack") {
      return Pack{values()};
    }
    if (name == "lane" || name == "shuffle") {
      const Value operand = value();
      lexer_.expect(",");
      const int number = small_integer();
      return name == "lane" ? Definition(Lane{operand, number}) : Shuffle{operand, number};
    }
    if (name == "vote") {
      return Vote{value()};
    }
    if (name == "peer") {
      const Value operand = value();
      lexer_.expect(",");
      return Peer{operand, expr(indices_), lexer_.accept(",") ? small_integer() : 0};
    }
    if (name == "permute") {
      Permute permute{value()};
      lexer_.expect(",");
      permute.second = value();
      while (lexer_.accept(",")) {
        permute.lanes.push_back(small_integer());
      }
      return permute;
    }
    if (name == "decode") {
      const auto operand = [this] {
        const Value one = value();
        lexer_.expect(",");
        return one;
      };
      return Decode{operand(), operand(), operand(), expr(indices_)};
    }
    if (name == "dot") {
      const std::vector<Value> operands = values();
      if (operands.size() != 3) {
        lexer_.fail("dot takes 3 operands");
      }
      return Dot{operands[0], operands[1], operands[2]};
    }
    if (name == "fold") {
      const ScalarOp op = operation(lexer_.name());
      lexer_.expect(",");
      return Fold{op, value()};
    }
    const ScalarOp op = operation(name);
    return Apply{op, values(), approximates_all_ && info(op).costly};
  }

  ScalarOp operation(const std::string& name) const {
    const auto op = parse_scalar_op(name);
    if (!op) {
      lexer_.fail(format("there is no operation '{}'", name));
    }
    return *op;
  }

  Access access() {
    Access result{named(buffers_, "buffer")};
    result.index = bracketed();
    if (lexer_.accept("when")) {
      result.condition = expr(indices_);
    }
    if (lexer_.accept("count")) {
      result.count = expr(indices_);
    }
    if (lexer_.accept("skip")) {
      result.skip = expr(indices_);
    }
    result.aligned = !lexer_.accept("unaligned");
    return result;
  }

  BufferId declare_buffer(Space space) {
    Buffer buffer{lexer_.name(), space};
    const auto id = static_cast<BufferId>(kernel_.buffers.size());
    define(buffers_, buffer.name, id);
    lexer_.expect(":");
    buffer.element = lexer_.dtype();
    if (space != Space::global) {
      buffer.extent = bracketed();
    }
    if (space == Space::shared && lexer_.accept("tile")) {
      buffer.tile = tile_layout();
    }
    if (space == Space::local && lexer_.accept("rows")) {
      const Spread rows = spread();
      lexer_.expect("columns");
      buffer.fragments = {rows, spread()};
    }
    if (space == Space::shared && lexer_.accept("at")) {
      buffer.offset = lexer_.integer();
    }
    buffer.uncached = space == Space::global && lexer_.accept("uncached");
    buffer.is_constant = space == Space::global && lexer_.accept("constant");
    kernel_.buffers.push_back(std::move(buffer));
    return id;
  }

  /// In parentheses.
  std::vector<int> small_integers(std::size_t count) {
    std::vector<int> numbers;
    while (numbers.size() < count) {
      lexer_.expect(numbers.empty() ? "(" : ",");
      numbers.push_back(small_integer());
    }
    lexer_.expect(")");
    return numbers;
  }

  TileLayout tile_layout() {
    const std::vector<int> sides = small_integers(2);
    return {sides[0], sides[1], lexer_.accept("column_major"),
            lexer_.accept("padding") ? small_integer() : 0,
            lexer_.accept("swizzle") ? small_integer() : 0};
  }

  Spread spread() {
    const std::vector<int> parts = small_integers(4);
    return {parts[0], parts[1], parts[2], parts[3]};
  }

  Type type() {
    const std::string word = lexer_.name();
    const std::size_t cross = std::min(word.find('x'), word.size());
    const std::optional<DType> element = parse_dtype(word.substr(0, cross));

    int lanes = 1;
    if (cross < word.size()) {
      std::from_chars(word.data() + cross + 1, word.data() + word.size(), lanes);
    }
    if (!element || to_string(Type{*element, lanes}) != word) {
      lexer_.fail(format("'{}' is not a type such as f32 or bf16x8", word));
    }
    return {*element, lanes};
  }

  Declaration declaration() {
    Declaration declared{lexer_.name()};
    if (lexer_.accept("in")) {
      lexer_.expect("[");
      const std::int64_t lower = bound();
      lexer_.expect(",");
      declared.range = {lower, bound()};
      lexer_.expect("]");
      if (declared.range->lower > declared.range->upper) {
        lexer_.fail(format("the range of '{}' is empty", declared.name));
      }
    }
    if (lexer_.accept("multiple_of")) {
      declared.divisor = lexer_.integer();
      if (*declared.divisor < 1) {
        lexer_.fail("multiple_of takes a positive number");
      }
    }
    return declared;
  }

  std::int64_t bound() {
    const bool negative = lexer_.accept("-");
    if (lexer_.accept("inf")) {
      return negative ? sym::no_lower_bound : sym::no_upper_bound;
    }
    if (lexer_.peek().kind != Lexer::Kind::number) {
      lexer_.fail_expected("a number or 'inf'");
    }
    return negative ? -lexer_.integer() : lexer_.integer();
  }

  int small_integer() {
    const std::int64_t number = lexer_.integer();
    if (number < 0 || number > INT32_MAX) {
      lexer_.fail(format("{} is out of range", number));
    }
    return static_cast<int>(number);
  }

  Expr declare(Symbols& symbols, const Declaration& declared,
               sym::Interval range = sym::non_negative, std::int64_t divisor = 1) const {
    Expr symbol = sym::symbol(declared.name, declared.range.value_or(range),
                              declared.divisor.value_or(divisor));
    define(symbols, declared.name, symbol);
    return symbol;
  }

  template <typename Item>
  void define(Scope<std::string, Item>& scope, const std::string& name, const Item& item) const {
    if (!scope.define(name, item)) {
      lexer_.fail(format("'{}' is already defined", name));
    }
  }

  template <typename Item>
  Item named(const Scope<std::string, Item>& scope, const char* what) {
    const std::string name = lexer_.name();
    const Item* item = scope.find(name);
    if (item == nullptr) {
      lexer_.fail(format("there is no {} '{}' here", what, name));
    }
    return *item;
  }

  Value value() { return named(values_, "value"); }

  std::vector<Value> values() {
    std::vector<Value> list = {value()};
    while (lexer_.accept(",")) {
      list.push_back(value());
    }
    return list;
  }

  Expr expr(const Symbols& symbols) {
    return sym::parse_expr(lexer_, [&](const std::string& name) {
      const Expr* symbol = symbols.find(name);
      return symbol != nullptr ? std::optional(*symbol) : std::nullopt;
    });
  }

  Expr bracketed() {
    lexer_.expect("[");
    Expr index = expr(indices_);
    lexer_.expect("]");
    return index;
  }

  Lexer lexer_;
  Kernel kernel_;

  /// The host's sizes are a scope of their own: the body sees only the arguments.
  Symbols host_;
  std::vector<Expr> host_order_;
  bool has_arguments_ = false;
  bool approximates_all_ = false;

  Symbols indices_;
  Scope<std::string, Value> values_;
  Scope<std::string, BufferId> buffers_;
  int value_count_ = 0;
};

}  // namespace

Kernel parse_kernel(std::string_view text, const std::string& origin) {
  Kernel kernel = Parser(text, origin).parse();
  verify(kernel);
  return kernel;
}

}  // namespace braze::loops
