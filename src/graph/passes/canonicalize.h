#pragma once

#include "graph/editor.h"

// The steps of simplify() that always run, each in the file of its name.
namespace foveal {

void drop_no_ops(Graph& graph);
void expand_quantized_ops(Graph& graph);
void expand_integer_products(Graph& graph);
void undo_dynamic_quantization(Graph& graph);
void undo_static_quantization(Graph& graph);
void expand_batch_norm(Graph& graph);
void rejoin_splits(Graph& graph);
void merge_duplicates(Graph& graph);

}  // namespace foveal
