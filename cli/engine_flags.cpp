#include "engine_flags.h"

#include <sstream>

#include "foveal/unstable/fail.h"
#include "foveal/unstable/log.h"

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
               [this](Text text) { sizes.shapes = parse_shapes(text); });
  flags.custom("--batch", "N", "The number of rows", [this](Text text) {
    sizes.batch = parse_number<std::int64_t>(text);
    if (sizes.batch < 1) fail("the batch must be at least 1");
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

}  // namespace foveal::cli
