#include "engine_flags.h"

#include <algorithm>
#include <sstream>

#include "core/error.h"
#include "core/file.h"
#include "core/log.h"
#include "core/shape.h"
#include "engine/state.h"
#include "formats/npy.h"

namespace foveal::cli {
namespace {

using Text = const std::string&;

void set_pools(Options& options, Text text) {
  std::istringstream list(text);
  for (std::string pool; std::getline(list, pool, ',');) {
    constexpr std::string_view kWorkspace = "workspace:";
    if (!pool.starts_with(kWorkspace)) fail("\"{}\" is not like workspace:512M", pool);
    options.workspace_limit = parse_bytes(pool.substr(kWorkspace.size()));
  }
}

}  // namespace

void EngineFlags::declare_shapes(Flags& flags) {
  flags.custom("--shapes", "S", "The inputs' shapes, as images:8x3x640x640,...",
               [this](Text text) { shapes = parse_shapes(text); });
  flags.custom("--batch", "N", "The number of rows", [this](Text text) {
    batch = parse_number<std::int64_t>(text);
    if (batch < 1) fail("the batch must be at least 1");
  });
}

void EngineFlags::declare_with_trtexec(Flags& flags, std::filesystem::path& output) {
  const auto set_model = [this](Text text) {
    if (!model.empty()) fail("two models are named: {} and {}", model, text);
    model = text;
  };
  flags.custom("MODEL", "", "An ONNX file, an engine file or hf:owner/repo/file.onnx", set_model);
  flags.engine_options(options);
  flags.heading("As in trtexec");
  flags.custom("--onnx", "FILE", "MODEL, in tf32 unless a flag sets the precision",
               [this, set_model](Text text) {
                 set_model(text);
                 from_trtexec_onnx_ = true;
               });
  flags.custom("--loadEngine", "FILE", "MODEL", set_model);
  flags.option("--saveEngine", "FILE", output, "Write an engine file");
  flags.toggle("--fp16", fp16_, "--precision fp16");
  flags.toggle("--noTF32", no_tf32_, "--precision fp32, unless --fp16 is given");
  flags.custom("--memPoolSize", "workspace:SIZE", "--workspace",
               [this](Text text) { set_pools(options, text); });
  flags.custom("--builderOptimizationLevel", "0..5", "--effort: quick below 2, thorough above 3",
               [this](Text text) {
                 const int level = parse_number<int>(text);
                 if (level < 0 || level > 5) fail("the level must be from 0 to 5");
                 options.effort = static_cast<Effort>(level / 2);
               });
  flags.custom("--timingCacheFile", "FILE", "Not used: see --cache-dir", [](Text) {
    log(LogLevel::info, "--timingCacheFile is not used: tuning is kept in the cache folder");
  });
  flags.custom("--useCudaGraph,--useSpinWait,--noDataTransfers,--skipInference", "", "Not needed",
               [](Text) {});
  flags.custom("--int8,--fp8,--bf16,--best", "", "Not supported", [](Text) {
    fail<Unsupported>(
        "foveal computes in fp16, tf32 or fp32, not in int8, fp8 or bf16; use --fp16");
  });
  flags.heading("Options");
}

void EngineFlags::settle() {
  if (model.empty()) fail("MODEL is required");
  if (fp16_ || no_tf32_) {
    const Precision implied = fp16_ ? Precision::fp16 : Precision::fp32;
    if (options.precision.value_or(implied) != implied) {
      fail("--precision contradicts {}", fp16_ ? "--fp16" : "--noTF32");
    }
    options.precision = implied;
  } else if (from_trtexec_onnx_ && !options.precision) {
    log(LogLevel::info, "as in trtexec, the precision is tf32; add --fp16 for speed");
    options.precision = Precision::tf32;
  }
}

std::vector<Shape> EngineFlags::input_shapes(const Engine& engine,
                                             std::optional<std::int64_t> assumed) const {
  const OpenModel& opened = *engine.state()->model;
  const Signature& signature = opened.signature();
  std::vector<Shape> result = signature.preferred_shapes();
  std::optional<std::int64_t> rows = batch;
  if (!rows && signature.lead() >= 0) {
    const TensorInfo& lead = engine.inputs()[signature.lead()];
    for (const auto& [name, shape] : shapes) {
      if ((name.empty() || name == lead.name) && !shape.empty()) rows = shape[0];
    }
    if (!rows && signature.fixed_batch() <= 1 && !opened.options().shapes.contains(lead.name)) {
      rows = opened.options().max_batch.value_or(1);
    }
  }
  for (const auto& [name, shape] : shapes) result[input_index(engine.inputs(), name)] = shape;
  const std::vector<bool> batched = signature.declared_batched();
  for (std::size_t i = 0; i < result.size(); ++i) {
    if (rows && batched[i] && !result[i].empty()) result[i][0] = *rows;
    if (!assumed && std::ranges::count(result[i], -1) > 0) {
      fail("{}: input \"{}\" has shape {}; give its size with --shapes", model,
           engine.inputs()[i].name, shape_text(result[i]));
    }
    if (assumed) std::ranges::replace(result[i], -1, *assumed);
  }
  return result;
}

TensorMap read_inputs(const Engine& engine, const std::vector<std::string>& arguments) {
  TensorMap inputs;
  std::vector<std::string> bare;
  for (const std::string& argument : arguments) {
    std::error_code ignored;
    const std::size_t equals = argument.find('=');
    if (equals == std::string::npos || std::filesystem::exists(argument, ignored)) {
      bare.push_back(argument);
      continue;
    }
    const std::string& name =
        engine.inputs()[input_index(engine.inputs(), argument.substr(0, equals))].name;
    if (!inputs.emplace(name, read_npy(argument.substr(equals + 1))).second) {
      fail("input \"{}\" is given twice", name);
    }
  }
  for (const std::string& file : bare) {
    const auto open = std::ranges::find_if(
        engine.inputs(), [&](const TensorInfo& input) { return !inputs.contains(input.name); });
    if (open == engine.inputs().end()) {
      fail("{} files are given, but the model has {} input(s)", arguments.size(), inputs.size());
    }
    inputs.emplace(open->name, read_npy(file));
  }
  return inputs;
}

void check_output(const std::filesystem::path& path) {
  check_replaceable(path, "an engine file", is_engine_file);
  const AtomicFile trial(path);
}

}  // namespace foveal::cli
