#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace foveal::reading {

/// One element's position in a tensor.
using Index = std::vector<std::int64_t>;

struct Term;
using TermPtr = std::shared_ptr<const Term>;

/// One number that a graph computes, as a tree of scalar operations.
struct Term {
  enum class Kind : std::uint8_t {
    constant,
    operation,
    // The rest are leaves: where a trace stops.
    layer,        ///< An element of a convolution's or matrix product's result.
    unknown,      ///< An element of anything else that cannot be followed.
    class_index,  ///< From an ArgMax, or the class column of an NMS.
    row_index,    ///< The image or box column of an NMS.
    position,     ///< From a TopK or NonZero, along an axis of `count` elements.
  };
  using Apply = double(double, double);

  Kind kind = Kind::unknown;
  /// The ONNX operator, or kPick.
  std::string_view op;
  double value = 0;
  /// How many elements a softmax, sum, maximum, pick or position ranges over. -1 if that varies.
  std::int64_t count = 0;

  /// Of a leaf: the node that makes it (null for an input), and its place in that node's output.
  const Node* node = nullptr;
  Shape shape;
  Index index;

  /// Of an operation. It is folded over the arguments; a lone one is paired with 0.
  std::vector<TermPtr> args;
  Apply* apply = nullptr;
  /// It only clips or rounds its first argument.
  bool is_limit = false;
  /// 0 for a constant, 1 for a constant that the data picks, 2 if it has a leaf.
  int freedom = 2;

  bool is_leaf() const { return kind > Kind::operation; }
  bool is_same_leaf(const Term& other) const { return node == other.node && index == other.index; }
};

/// Its argument is one of `count` elements, of which the data chooses.
constexpr std::string_view kPick = "Pick";

TermPtr number(double value);
/// Null unless `op` is an elementwise operator that formulas have. Constants are folded.
TermPtr operation(std::string_view op, std::vector<TermPtr> args, std::int64_t count = 0);
bool is_operation(std::string_view op);

/// A term, laid out to be evaluated many times.
class Formula {
 public:
  using LeafValue = std::function<double(const Term& leaf)>;

  explicit Formula(TermPtr root);

  /// With `unlimited`, nothing is clipped or rounded.
  double evaluate(const LeafValue& value_of, bool unlimited = false) const;
  /// Unlimited, with every leaf at `value`.
  double at(double value) const;

  const std::vector<const Term*>& leaves() const { return leaves_; }
  /// Every term, arguments first.
  const std::vector<const Term*>& terms() const { return terms_; }
  /// The last operation of this name, or null.
  const Term* find(std::string_view op) const;
  bool has(std::string_view op) const { return find(op) != nullptr; }
  bool has_leaf(Term::Kind kind) const;
  bool reads(const Term& leaf) const;
  /// The number of classes or bins of its softmax, however that is spelled. 0 if it has none.
  std::int64_t softmax_size() const;

 private:
  TermPtr root_;
  std::vector<const Term*> terms_;
  /// For each term, its arguments' places in `terms_`.
  std::vector<std::vector<std::size_t>> arguments_;
  std::vector<const Term*> leaves_;
};

}  // namespace foveal::reading
