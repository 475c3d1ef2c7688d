#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "engine/model.h"
#include "engine/model_program.h"
#include "engine/signature.h"
#include "formats/model_file.h"

namespace foveal {

/// The Model behind an Engine.
class OpenModel : public Model {
 public:
  OpenModel(const std::string& name, const Options& options);

  const std::string& name() const override { return shared_->name; }
  const Graph& graph() const override { return graph_; }
  const Options& options() const override { return shared_->options; }
  Backend& backend() const override { return *shared_->backend; }
  Network network(std::span<const Shape> row_shapes) const override;
  std::shared_ptr<ModelProgram> compile(Graph graph) const override;
  std::string recipe() const override;
  std::vector<std::string> labels() const override;
  const Json& configs() const override;
  void attach(std::string recipe, std::vector<std::string> labels) override;

  const Signature& signature() const { return *signature_; }
  /// The graph as the back end wants it.
  const Graph& runnable() const;

  /// What save() would write.
  ModelFile contents() const;
  void save(const std::filesystem::path& path) const;

 private:
  std::shared_ptr<ModelProgram::Shared> shared_;
  /// The local file, of either kind.
  std::filesystem::path path_;
  ModelFile file_;
  Graph graph_;
  std::unique_ptr<Signature> signature_;
  mutable std::mutex mutex_;
  mutable std::optional<Graph> simplified_;
  mutable std::shared_ptr<const Json> configs_;
};

}  // namespace foveal
