#pragma once

#include "graph/graph.h"

/// What a graph needs before ONNX Runtime gives the specification's answer, in every version and on
/// every processor. Each rewrite also enters subgraphs.
namespace foveal::cpu {

/// Without VNNI, an x86 processor adds pairs of uint8 x int8 products in 16 bits, which saturate.
/// Products of two uint8 are exact everywhere, so 128 is added to int8 operands and zero points.
void make_products_unsigned(Graph& graph);

/// The same for DequantizeLinear, which an optimized session fuses into such products.
void make_dequantized_unsigned(Graph& graph);

/// QLinearAdd rounds differently on an x86 processor without AVX2's fused multiply-add, and later
/// layers magnify that. There, this spells out the arithmetic that other processors do.
void emulate_fused_sums(Graph& graph);

/// ONNX Runtime's SAME padding ignores dilations, and is negative where a stride passes the window.
void spell_out_same_padding(Graph& graph);

/// ONNX Runtime's Resize copies an input whose size stays, whatever the scales and the region, and
/// its versions break ties between pixels differently. Nodes that may meet either go to
/// host_resize.
void take_over_resizes(Graph& graph);

/// A session is made from one Protobuf message, of up to 2 GiB. If the graph holds too much for
/// that, its largest constants become its last inputs, and are returned in that order.
std::vector<Tensor> feed_largest_weights(Graph& graph);

}  // namespace foveal::cpu
