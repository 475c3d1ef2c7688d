#include "graph/ops/op_info.h"

#include <algorithm>
#include <initializer_list>
#include <unordered_map>

#include "graph/native_op.h"

namespace foveal {
namespace {

using Table = std::unordered_map<std::string_view, OpInfo>;
using enum OpKind;
using enum NumericRole;

void define(Table& table, std::initializer_list<std::string_view> ops, const OpInfo& info) {
  for (const std::string_view op : ops) table.emplace(op, info);
}

void define_unary(Table& table) {
  const auto unary = [&](std::initializer_list<std::string_view> ops, OpInfo info = {}) {
    info.kind = elementwise;
    info.batch = batch::any_axis;
    define(table, ops, info);
  };
  const rules::Rule same{rules::same_shape};
  unary({"Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan", "Tanh"});
  unary({"Celu", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Selu"});
  unary({"Shrink", "Softplus", "Softsign", "Swish", "ThresholdedRelu"});
  unary({"BitwiseNot", "Dropout", "Erf", "IsInf", "IsNaN", "Sign"});
  unary({"Log", "Relu", "Sigmoid"}, {.shape = same});
  unary({"Abs", "Neg", "Not", "Sqrt"}, {.shape = same, .folder = folding::elementwise});
  unary({"Cos", "Round", "Sin"}, {.folder = folding::elementwise, .role = takes_coordinates});
  unary({"Ceil", "Floor"},
        {.shape = same, .folder = folding::elementwise, .role = takes_coordinates});
  unary({"Exp"}, {.shape = same, .role = may_overflow});
  unary({"Reciprocal"}, {.folder = folding::elementwise, .role = may_overflow});
  unary({"Clip"}, {.shape = same, .folder = folding::clip, .role = keeps_magnitude});
  unary({"Cast"},
        {.shape = {rules::same_shape, {}, rules::with_cast_type}, .folder = folding::cast});
  define(table, {"CastLike"}, {.kind = elementwise, .batch = batch::cast_like});
}

void define_broadcasting(Table& table) {
  const auto binary = [&](std::initializer_list<std::string_view> ops, OpInfo info = {}) {
    info.kind = elementwise;
    info.batch = batch::broadcasting;
    define(table, ops, info);
  };
  const auto arithmetic = [&](std::initializer_list<std::string_view> ops, NumericRole role) {
    binary(ops, {.shape = {rules::broadcast}, .folder = folding::elementwise, .role = role});
  };
  arithmetic({"And", "Div", "Min", "Mod", "Mul", "Or", "Sub", "Xor"}, plain);
  arithmetic({"Add", "Max"}, keeps_magnitude);
  arithmetic({"Pow"}, may_overflow);
  binary({"BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mean", "PRelu"});
  binary({"Sum"}, {.folder = folding::elementwise});
  binary({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"},
         {.shape = {rules::broadcast, DType::boolean}, .folder = folding::elementwise});
  binary({"Where"},
         {.shape = {.shape = rules::broadcast, .typed_like = 1}, .folder = folding::where});
}

void define_reductions(Table& table) {
  const auto reduction = [&](std::initializer_list<std::string_view> ops, OpInfo info = {}) {
    info.batch = batch::reduce;
    info.settings = {"axes"};
    define(table, ops, info);
  };
  reduction({"ArgMax", "ArgMin", "ReduceLogSum", "ReduceLogSumExp"});
  reduction({"ReduceL1", "ReduceL2", "ReduceSumSquare"}, {.role = may_overflow});
  reduction({"ReduceMax", "ReduceMin"}, {.shape = {rules::reduce}, .folder = folding::reduce});
  reduction({"ReduceProd", "ReduceSum"},
            {.shape = {rules::reduce}, .folder = folding::reduce, .role = may_overflow});
  reduction({"ReduceMean"}, {.shape = {rules::reduce}, .role = keeps_magnitude});
  define(table, {"CumSum"}, {.batch = batch::cumulative_sum, .role = may_overflow});
}

void define_layers(Table& table) {
  const rules::Rule pool{rules::pool, {}, rules::with_indices};
  define(
      table, {"Conv"},
      {.kind = product, .shape = {rules::conv}, .batch = batch::first_axis, .has_weights = true});
  define(table, {"ConvTranspose"},
         {.kind = product, .batch = batch::first_axis, .has_weights = true});
  define(table, {"DeformConv"}, {.kind = product, .batch = batch::none});
  define(table, {"Gemm"},
         {.kind = product, .shape = {rules::gemm}, .batch = batch::gemm, .has_weights = true});
  define(table, {"MatMul"}, {.kind = product, .batch = batch::matrix_product, .has_weights = true});
  define(table, {"Einsum"}, {.kind = product, .batch = batch::einsum});
  define(table, {"Attention"}, {.kind = product, .batch = batch::attention});
  define(table, {"ConvInteger", "QLinearConv"}, {.batch = batch::first_axis});
  define(table, {"MatMulInteger"}, {.batch = batch::integer_product});
  define(table, {"DequantizeLinear", "QuantizeLinear"}, {.batch = batch::quantize});

  define(table, {"AveragePool", "LpPool"}, {.shape = pool, .batch = batch::first_axis});
  define(table, {"MaxPool"}, {.kind = selection, .shape = pool, .batch = batch::first_axis});
  define(table, {"GlobalAveragePool"}, {.batch = batch::first_axis, .role = keeps_magnitude});
  define(table, {"GlobalMaxPool"}, {.kind = selection, .batch = batch::first_axis});
  define(table, {"BatchNormalization"}, {.batch = batch::first_axis, .has_weights = true});
  define(table, {"GlobalLpPool", "InstanceNormalization", "LRN"}, {.batch = batch::first_axis});
  define(table, {"GroupNormalization"}, {.shape = {rules::same_shape}, .batch = batch::first_axis});
  define(table, {"LayerNormalization"},
         {.shape = {rules::same_shape, {}, rules::with_statistics}, .batch = batch::layer_norm});
  define(table, {"RMSNormalization"}, {.batch = batch::layer_norm});
  define(table, {"LpNormalization"}, {.batch = batch::off_last_axis});
  define(table, {"Softmax"}, {.shape = {rules::softmax}, .batch = batch::softmax});
  define(table, {"Hardmax", "LogSoftmax"}, {.batch = batch::softmax});

  define(table, {"Resize", "Upsample"},
         {.shape = {rules::resize}, .batch = batch::resize, .role = samples, .takes_shape = true});
  define(table, {"GridSample"}, {.batch = batch::grid_sample, .role = samples});
  define(table, {"RoiAlign"}, {.batch = batch::none, .role = samples});
  define(table, {"STFT"}, {.shape = {rules::spectrogram}, .batch = batch::none});
  define(table, {"MeanVarianceNormalization"},
         {.shape = {rules::same_shape}, .batch = batch::none});
}

void define_movement(Table& table) {
  define(table, {"Reshape"},
         {.kind = reshape,
          .shape = {rules::reshape},
          .folder = folding::reshape,
          .takes_shape = true});
  define(table, {"Flatten"}, {reshape, {rules::flatten}, folding::reshape});
  define(table, {"Squeeze"},
         {reshape, {rules::squeeze}, folding::reshape, nullptr, plain, {"axes"}});
  define(table, {"Unsqueeze"},
         {reshape, {rules::unsqueeze}, folding::reshape, nullptr, plain, {"axes"}});
  define(table, {"Identity"}, {view, {rules::same_shape}, folding::reshape, batch::any_axis});
  define(table, {"Transpose"}, {view, {rules::transpose}, folding::transpose, batch::transpose});
  define(table, {"Slice"},
         {.kind = view,
          .shape = {rules::slice},
          .folder = folding::slice,
          .batch = batch::slice,
          .settings = {"starts", "ends", "axes", "steps"}});
  define(table, {"Split"},
         {.kind = view,
          .shape = {rules::same_shape, {}, rules::into_parts},
          .folder = folding::split,
          .batch = batch::split,
          .settings = {"split"}});
  define(table, {"Concat"}, {concat, {rules::concat}, folding::concat, batch::all_off_axis});
  define(table, {"Expand"},
         {.kind = selection,
          .shape = {rules::expand},
          .folder = folding::expand,
          .batch = batch::expand,
          .takes_shape = true,
          .repeats = true});
  define(table, {"Tile"},
         {.kind = selection, .folder = folding::tile, .batch = batch::any_axis, .repeats = true});
  define(table, {"DepthToSpace", "SpaceToDepth"}, {.kind = selection, .batch = batch::first_axis});
  define(table, {"Pad"},
         {.shape = {rules::pad}, .batch = batch::pad, .settings = {"pads", "value", "axes"}});
}

void define_indexing(Table& table) {
  define(table, {"Gather"}, {selection, {rules::gather}, folding::gather, batch::gather});
  define(table, {"GatherElements"}, {.batch = batch::all_off_axis});
  define(table, {"GatherND"}, {.shape = {rules::gather_nd}, .batch = batch::none});
  define(table, {"Scatter"}, {.shape = {rules::scatter_elements}, .batch = batch::none});
  define(table, {"ScatterElements"},
         {.shape = {rules::scatter_elements}, .batch = batch::all_off_axis});
  define(table, {"ScatterND"}, {.shape = {rules::same_shape}, .batch = batch::none});
  define(table, {"TopK"},
         {.shape = {rules::top_k, {}, rules::with_indices}, .batch = batch::off_last_axis});
  define(table, {"OneHot"},
         {.shape = {.shape = rules::one_hot, .typed_like = 2}, .batch = batch::none});
  define(table, {"Trilu"}, {.batch = batch::none, .settings = {"k"}});
  define(table, {"Compress"},
         {.shape = {rules::compress}, .batch = batch::none, .is_sized_by_data = true});
  define(table, {"NonZero"},
         {.shape = {rules::non_zero, DType::i64},
          .folder = folding::non_zero,
          .batch = batch::none,
          .is_sized_by_data = true});
  define(table, {"NonMaxSuppression"},
         {.shape = {rules::selected_boxes, DType::i64},
          .batch = batch::none,
          .role = takes_coordinates,
          .is_sized_by_data = true});
}

void define_others(Table& table) {
  define(table, {"Shape"},
         {.shape = {rules::list_of_sizes, DType::i64},
          .batch = batch::none,
          .reads_only_shape = true});
  define(table, {"Size"}, {.batch = batch::none, .reads_only_shape = true});
  define(table, {"Range"}, {other, {rules::range}, folding::range, batch::none});
  define(table, {"ConstantOfShape"},
         {.shape = {rules::constant_of_shape, DType::f32, rules::with_value_type},
          .folder = folding::constant_of_shape,
          .batch = batch::none,
          .takes_shape = true,
          .repeats = true});
  define(table,
         {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform",
          "RandomUniformLike"},
         {.is_random = true});
  define(table, {"AffineGrid", "CumProd", "DynamicQuantizeLinear", "EyeLike", "MaxUnpool"},
         {.batch = batch::none});
}

Table define_all() {
  Table table;
  define_unary(table);
  define_broadcasting(table);
  define_reductions(table);
  define_layers(table);
  define_movement(table);
  define_indexing(table);
  define_others(table);
  return table;
}

}  // namespace

const OpInfo& op_info(const Node& node) {
  static const Table table = define_all();
  static const OpInfo unknown{};
  if (const NativeOp* native = find_native_op(node)) return native->info;
  const auto found = node.domain.empty() ? table.find(node.op) : table.end();
  return found == table.end() ? unknown : found->second;
}

std::size_t setting_input(const Node& node, std::string_view name) {
  const auto& settings = op_info(node).settings;
  const auto* found = std::ranges::find(settings, name);
  return found == settings.end() ? node.inputs.size() : found - settings.begin() + 1;
}

std::optional<std::vector<std::int64_t>> setting_ints(const Node& node, Operands inputs,
                                                      std::string_view name) {
  const std::size_t index = setting_input(node, name);
  return operand(inputs, index) == nullptr ? node.get_ints(name) : constant_ints(inputs, index);
}

}  // namespace foveal
