#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "engine/model.h"
#include "tasks/recipe.h"

namespace foveal {

/// Which output of a model holds a picture's features, and how they become one vector.
class FeaturePool {
 public:
  /// Goes by the recipe, else by what the model's library would do, which it notes in the recipe.
  FeaturePool(const Model& model, Recipe& recipe);

  /// Appends the nodes that pool, if any, and returns a vector for each row.
  ValueId append_to(Graph& graph) const;

 private:
  std::size_t output_ = 0;
  /// Unset if the output is a vector already.
  std::optional<Pooling> pooling_;
  /// Those of the tokens, or of a feature map's height and width.
  std::vector<std::int64_t> axes_;
  /// The class and register tokens, and then the patches.
  std::int64_t leading_tokens_ = 0;
  std::int64_t tokens_ = 0;
};

}  // namespace foveal
