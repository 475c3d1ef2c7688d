#include "tools/verify.h"

#include <algorithm>
#include <random>

#include "core/convert.h"
#include "core/error.h"
#include "core/log.h"
#include "core/option_table.h"
#include "core/shape.h"
#include "core/text.h"
#include "engine_flags.h"
#include "pipeline/inputs.h"
#include "tools/photo_check.h"

namespace foveal::cli {
namespace {

constexpr std::int64_t kAssumedSize = 640;
/// Each try builds the engine again.
constexpr int kMostLayersTried = 8;

struct Sample {
  std::string name;
  TensorMap inputs;
  std::optional<PhotoCheck::Photo> photo;
};

struct Verdict {
  bool agrees = true;
  std::string lines;
  /// It differs only in the boxes that NMS kept.
  bool only_ties = false;
  /// Every raw output is within the tolerance, whatever the detections are.
  bool outputs_agree = false;
};

/// Floats from 0 to 1 and any bytes. Other integers are 0, which is a valid index, or 1 in a mask.
Tensor random_input(const TensorInfo& input, const Shape& shape, std::mt19937& generator) {
  Tensor tensor(DType::f32, shape);
  const float range = is_float(input.dtype) ? 1 : input.dtype == DType::u8 ? 256 : 0;
  const float least = range == 0 && input.name.find("mask") != std::string::npos ? 1 : 0;
  for (float& value : tensor.values<float>()) {
    value = least + range * static_cast<float>(generator() >> 8) * 0x1p-24F;
  }
  return convert(tensor, input.dtype);
}

/// One word for a shell, with any control characters spelled out.
std::string shell_word(const std::string& text) {
  if (printable(text) != text) {
    std::string word = "$'";
    for (const unsigned char byte : text) {
      const bool is_plain = byte >= ' ' && byte <= '~' && byte != '\'' && byte != '\\';
      word += is_plain ? std::string(1, static_cast<char>(byte)) : fmt::format("\\x{:02x}", byte);
    }
    return word + "'";
  }
  std::string word = "'";
  for (const char letter : text)
    word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return word + "'";
}

class Verify : public Command {
 public:
  void declare(Flags& flags) override {
    flags.positional("MODEL", engine_.model,
                     "An ONNX file, an engine file or hf:owner/repo/file.onnx");
    flags.option("INPUT", "", inputs_,
                 "Photos and folders of them, or [NAME=]FILE.npy; by default random numbers");
    flags.option("--recipe", "NAME|FILE", recipe_,
                 "How to feed photos; by default it is told from the model");
    flags.option("--seed", "N", seed_, "Seeds the random numbers");
    engine_.declare_shapes(flags);
    flags.engine_options(engine_.options);
  }

  int run() override {
    warn_of_idle_flags();
    const Verifier verifier(Engine(engine_.model, engine_.options));
    const Engine& engine = verifier.engine();
    const Precision precision = model_of(engine)->options().precision.value_or(Precision::fp16);
    print(fmt::format("{} against ONNX Runtime in fp32{}, tolerance {}\n",
                      engine.device().is_cuda()
                          ? fmt::format("{} in {}", engine.device().str(), name_of(precision))
                          : "cpu",
                      verifier.is_dequantized() ? " on the dequantized graph" : "",
                      verifier.tolerance()));

    std::optional<Sample> first;
    std::optional<Sample> failed;
    Verdict failure;
    bool tied = false;
    for_each_sample(engine, [&](const Sample& sample) {
      const Verdict verdict = judge(verifier, sample);
      print(printable(sample.name) + "\n" + verdict.lines);
      if (!first) first = sample;
      tied = tied || verdict.only_ties;
      if (!verdict.agrees && !verdict.only_ties && !failed) {
        failed = sample;
        failure = verdict;
      }
    });
    if (!first) fail("no photo was found");
    if (failed || tied) {
      print("the engine differs from the reference\n");
      if (failed) {
        diagnose(verifier, *failed, failure, precision);
      } else {
        print(fmt::format("every detection has a twin before NMS, so a near tie decided{}\n",
                          precision == Precision::fp32 ? "" : "; try --precision fp32"));
      }
      return kSomeFailed;
    }
    print("the engine agrees with the reference\n");
    if (!engine.device().is_cuda() && precision == Precision::fp16) {
      if (const auto overflow = verifier.first_overflow(first->inputs)) {
        print(fmt::format("{}; on a GPU it may need --keep-fp32 {}\n", printable(overflow->text),
                          shell_word(overflow->layer)));
      }
    }
    return kAllDone;
  }

 private:
  static bool is_array(const std::string& input) { return input.ends_with(".npy"); }

  void warn_of_idle_flags() const {
    if (!inputs_.empty() && (seed_ || engine_.batch || !engine_.shapes.empty())) {
      log(LogLevel::warning, "--seed, --shapes and --batch have no effect when inputs are given");
    }
    if (!recipe_.empty() && std::ranges::all_of(inputs_, is_array)) {
      log(LogLevel::warning, "--recipe has no effect without photos");
    }
  }

  template <class Visit>
  void for_each_sample(const Engine& engine, Visit visit) {
    if (inputs_.empty()) {
      std::mt19937 generator(seed_.value_or(0));
      const std::vector<Shape> shapes = engine_.input_shapes(engine, kAssumedSize);
      Sample sample{.name = "random input"};
      for (std::size_t i = 0; i < shapes.size(); ++i) {
        sample.inputs[engine.inputs()[i].name] =
            random_input(engine.inputs()[i], shapes[i], generator);
        sample.name += " " + shape_text(shapes[i]);
      }
      return visit(sample);
    }
    if (std::ranges::all_of(inputs_, is_array)) {
      return visit({fmt::to_string(fmt::join(inputs_, " ")), read_inputs(engine, inputs_)});
    }
    if (std::ranges::any_of(inputs_, is_array)) fail("give photos or .npy files, not both");
    const PhotoCheck& photos = photos_.emplace(model_of(engine), recipe_);
    pipeline::list_inputs(inputs_, {}, [&](const pipeline::Input& input) {
      if (!input.error.empty()) fail<IoError>("{}: {}", input.path, input.error);
      if (input.stray || input.optional) return;
      const PhotoCheck::Photo photo = photos.prepare(read_image(input.path));
      visit({input.path, photo.inputs, photo});
    });
  }

  Verdict judge(const Verifier& verifier, const Sample& sample) const {
    const TensorMap want =
        with_context(engine_.model, [&] { return verifier.expect(sample.inputs); });
    Verdict verdict;
    try {
      const TensorMap got = verifier.engine().run(sample.inputs);
      for (const TensorInfo& output : verifier.engine().outputs()) {
        const auto [error, agrees, problem] =
            verifier.compare(got.at(output.name), want.at(output.name));
        verdict.agrees = verdict.agrees && agrees;
        verdict.lines += fmt::format("  {} {}: {}{}\n", printable(output.name),
                                     shape_text(want.at(output.name).shape()),
                                     problem.empty() ? fmt::format("error {:.2g}", error) : problem,
                                     agrees || !problem.empty() ? "" : ", over the tolerance");
      }
      verdict.outputs_agree = verdict.agrees;
      // Coordinates outweigh scores in a raw output, and rows that tie may swap.
      const auto noise = static_cast<float>(verifier.tolerance() / 4);
      const auto twins = sample.photo && photos_ ? photos_->match(*sample.photo, got, want, noise)
                                                 : PhotoCheck::Twins{};
      if (twins.count > 0) {
        verdict.only_ties = verdict.outputs_agree && twins.only_ties;
        verdict.agrees = twins.problem.empty();
        verdict.lines += fmt::format(
            "  detections: {}\n",
            verdict.agrees ? fmt::format("the same {}", twins.count) : printable(twins.problem));
      }
    } catch (const NumericError& error) {
      verdict = {false, fmt::format("{}  {}\n", verdict.lines, printable(error.what()))};
    }
    return verdict;
  }

  bool agrees_in_fp32(const Sample& sample) const {
    Options options = engine_.options;
    options.precision = Precision::fp32;
    log(LogLevel::info, "trying --precision fp32");
    return judge(Verifier(Engine(engine_.model, options)), sample).agrees;
  }

  /// Names the layer, and then keeps layers in fp32 until the engine agrees.
  void diagnose(const Verifier& verifier, const Sample& sample, const Verdict& verdict,
                Precision precision) const {
    std::optional<Finding> finding = verifier.first_divergence(sample.inputs);
    print(finding ? printable(finding->text) + "\n"
                  : "no layer is over the tolerance in a pass of its own\n");
    if (const auto overflow =
            precision == Precision::fp16 ? verifier.first_overflow(sample.inputs) : std::nullopt) {
      print(printable(overflow->text) + "\n");
    }
    if (!verifier.engine().device().is_cuda()) {
      return print("the CPU computes in the model's own types, which no option changes\n");
    }
    // A detector can magnify rounding that leaves every tensor within the tolerance.
    if (!finding && verdict.outputs_agree && precision != Precision::fp32 &&
        agrees_in_fp32(sample)) {
      return print("it agrees with --precision fp32\n");
    }
    if (!finding || finding->layer.empty() || precision == Precision::fp32) {
      return print("try --disable all, and then one optimization at a time\n");
    }
    Options options = engine_.options;
    std::vector<std::string>& kept = options.keep_fp32 =
        model_of(verifier.engine())->options().keep_fp32;
    const auto option = [&] {
      return "--keep-fp32 " + shell_word(fmt::to_string(fmt::join(kept, ",")));
    };
    for (int tried = 0; tried < kMostLayersTried && finding && !finding->layer.empty(); ++tried) {
      std::vector<std::string> suspects = finding->sources;
      suspects.insert(suspects.begin(), finding->layer);
      std::erase_if(suspects,
                    [&](const std::string& name) { return std::ranges::count(kept, name) > 0; });
      if (suspects.empty()) break;
      kept.push_back(suspects.front());
      log(LogLevel::info, "trying {}", option());
      const Verifier again(Engine(engine_.model, options));
      if (judge(again, sample).agrees) return print(fmt::format("it agrees with {}\n", option()));
      finding = again.first_divergence(sample.inputs);
    }
    print(fmt::format("{} is not enough; try --precision {}\n", option(),
                      precision == Precision::fp16 ? "tf32" : "fp32"));
  }

  EngineFlags engine_;
  std::vector<std::string> inputs_;
  std::string recipe_;
  std::optional<unsigned> seed_;
  std::optional<PhotoCheck> photos_;
};

const RegisterCommand<Verify> kVerify(
    "verify", "Compare an engine with ONNX Runtime, layer by layer if they differ");

}  // namespace
}  // namespace foveal::cli
