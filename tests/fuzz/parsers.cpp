// libFuzzer targets for the parsers that foveal has written itself. Each may throw an Error, and
// must do nothing else wrong. FOVEAL_FUZZ_TARGET chooses one.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "core/environment.h"
#include "core/error.h"
#include "core/file.h"
#include "core/hash.h"
#include "core/log.h"
#include "core/text.h"
#include "formats/engine_file.h"
#include "formats/foreign.h"
#include "formats/json_records.h"
#include "formats/labels.h"
#include "formats/npy.h"
#include "formats/rle.h"
#include "foveal/unstable/syntax.h"
#include "pipeline/box_file.h"
#include "tasks/metadata.h"
#include "tasks/recipe.h"

namespace foveal {
namespace {

using namespace std::string_literals;

std::string u32_bytes(std::size_t value) {
  const auto narrow = static_cast<std::uint32_t>(value);
  return {reinterpret_cast<const char*>(&narrow), sizeof narrow};
}

/// What foveal writes must read back as the same, so here even an Error is a finding.
template <class Check>
void require(Check check) noexcept {  // NOLINT(bugprone-exception-escape)
  if (!check()) std::abort();
}

/// No fuzzer finds a checksum. So the input is a manifest, a NUL and a section, which is stored
/// twice, and in the manifest @ stands for the section's checksum and # for its size.
void engine_file(std::string_view input) {
  if (input.starts_with(kEngineMagic)) {
    parse_engine_file(input);
    return;
  }
  const std::size_t end = std::min(input.find('\0'), input.size());
  const std::string_view section = input.substr(std::min(end + 1, input.size()));
  const std::string checksum = content_hash(section);
  std::string manifest;
  for (const char letter : input.substr(0, end)) {
    manifest += letter == '@'   ? checksum
                : letter == '#' ? std::to_string(section.size())
                                : std::string(1, letter);
  }
  parse_engine_file(fmt::format("{0}{1}{2}{3}{4}{5}{5}", kEngineMagic, u32_bytes(1),
                                u32_bytes(manifest.size()), content_hash(manifest), manifest,
                                section));
}

void foreign_header(std::string_view input) {
  parse_tensorrt_plan(input, "model.engine");
  refuse_foreign(input, "model.engine");
}

void text(std::string_view input) {
  const auto is_utf8 = [](const std::string& made) {
    return utf8_prefix_size(made) == made.size();
  };
  require([&] {
    std::string json;
    append_json_string(json, escape_file_name(input));
    return unescape_file_name(scalar_text(parse_json(json)).value_or("")) == input;
  });
  require(
      [&] { return is_utf8(printable(input)) && printable(printable(input)) == printable(input); });
  const std::string decoded = decode_text(input);
  require([&] { return is_utf8(decoded); });
}

void metadata(std::string_view input) {
  const std::string value(input.substr(input.empty() ? 0 : 1));
  if (input.starts_with('n')) metadata_labels({{"names", value}});
  if (input.starts_with('i')) metadata_numbers({{"imgsz", value}}, "imgsz");
  if (input.starts_with('a')) declares_end_to_end({{"args", value}});
}

void labels(std::string_view input) { parse_labels(decode_text(input)); }

void shapes(std::string_view input) {
  if (input.starts_with('=')) {
    bytes_text(parse_bytes(input.substr(1)));
    return;
  }
  const auto parsed = parse_shapes(input);
  require([&] { return parse_shapes(shapes_text(parsed)) == parsed; });
}

void npy(std::string_view input) {
  const Tensor tensor = parse_npy(input);
  const std::string elements(static_cast<const char*>(tensor.data()), tensor.bytes());
  require([&] {
    return parse_npy(npy_header(tensor.dtype(), tensor.shape()) + elements).shape() ==
           tensor.shape();
  });
}

void recipe(std::string_view input) {
  // The input's length chooses the task.
  const std::string_view task = input.size() % 2 == 0 ? "" : "embed";
  const std::string toml = parse_recipe(input, task).to_toml();
  require([&] { return parse_recipe(toml, task).to_toml() == toml; });
}

void box_file(std::string_view input) {
  const BoxFile file = BoxFile::parse(input);
  Frame frame{.source = "ph/1.jpg", .width = 4, .height = 4};
  if (input.size() % 2 == 0) frame.frame = 1;
  file.boxes_for(frame);
}

void json_records(std::string_view input) {
  const auto visit = [](const JsonRecord& record) {
    for (const JsonField& field : record.fields) {
      require([&] {
        return std::ranges::is_sorted(field.ends) &&
               (field.ends.empty() || field.ends.back() <= field.numbers.size());
      });
    }
    record.whole_number("id");
    if (const JsonField* counts = record.find("segmentation.counts")) expand_runs(counts->text);
  };
  read_json_lists(input, {{"", visit}, {"annotations", visit}});
}

struct Target {
  std::string_view name;
  void (*parse)(std::string_view input);
  std::vector<std::string> seeds;
};

std::vector<Target> targets() {
  const std::string plan = "ftrt"s + std::string(20, '\0') + "\12\20\0\110"s;
  const std::string header =
      R"({"batch":2,"imgsz":[640,480],"names":{"0":"\u00e9"},"args":{"half":true,"dynamic":true}})";
  const std::string array = npy_header(DType::f32, {2, 4}) + std::string(32, '\1');
  return {
      {"engine_file",
       engine_file,
       {std::string(kEngineMagic) + u32_bytes(1),
        R"({"foveal":"1","labels":["a"],"options":{"precision":"fp16","effort":"quick","max_batch":2,)"
        R"("workspace":1,"strict":true,"keep_fp32":["a"],"shapes":{"x":{"min":[1],"opt":[2],"max":[3]}}},)"
        R"("sections":[{"kind":"onnx","size":#,"checksum":"@"},)"
        R"({"kind":"tuning","size":#,"checksum":"@","fingerprint":"gpu"}]})"
        "\0\1\0\0\0k\1\0\0\0v"s}},
      {"foreign_header",
       foreign_header,
       {plan, u32_bytes(header.size()) + header + plan, "version https://git-lfs", "PK\3\4"}},
      {"text",
       text,
       {"a\r\n\u00e9\u009b\n", "caf\xe9\\xe9\\x5c", "\xff\xfe"s + "a\0\x3d\xd8\0\xde"s}},
      {"metadata",
       metadata,
       {R"(n{0: 'a', 1: "men's \x41\u00e9\n"})", "i(640, 1.5e3)", "a{'nms': True, 'b': (None,)}"}},
      {"labels",
       labels,
       {"a\r\nb\n", "0 a\n1: 'b',", "a,b,\"c\"", "b,1\na,0", "sep=;\nid;name\n0;\"a\"\"\"\n",
        "x: &x [a, \"\\_\"]\nnames:\n  0: a # b\n  1: >-\n    c\n", "names: &a\n- *a\n",
        R"({"categories":[{"id":1,"name":"a"}]})"}},
      {"shapes", shapes, {"images:1x3x640x640,'b:0':1x4", "1x3", "=1.5GiB"}},
      {"npy",
       npy,
       {array,
        "\x93NUMPY\2\0\x3a\0\0\0{'descr': '>i2', 'fortran_order': True, 'shape': (2, 2), }01234567"s}},
      {"recipe",
       recipe,
       {builtin_recipe("yolox").to_toml(), builtin_recipe("detr").to_toml(),
        builtin_recipe("yunet").to_toml(), builtin_recipe("pfld").to_toml(),
        "base = \"yolov8\"\nlabels = [\"a\"]\ninput.size = [320, 320]\n"}},
      {"box_file",
       box_file,
       {array, "x1,y1,x2,y2\n1,2,3.5,4\n", "source;frame;x;y;w;h\n\"a.jpg\";1;1,5;2;3;4", "1 2 3 4",
        "[[1,2,3,4]]", "1,-1,5,5,20,40,0.9\n", "name,x0,y0,x1,y1\nph\\1.jpg,1,2,3,4\n*,5,6,7,8",
        R"({"source":"a.jpg","width":4,"height":4,"frame":1,"detections":[{"box":[0,0,1,1]}]})"}},
      {"json_records",
       json_records,
       {R"([{"id":1,"segmentation":{"size":[2,2],"counts":"121"},"a":{"b":{"c":[null]}}}])",
        R"({"info":[{}],"annotations":[{"id":"2","iscrowd":true,"segmentation":[[1,2.5],[3]]}]})"}}};
}

void (*chosen)(std::string_view input) = nullptr;

}  // namespace
}  // namespace foveal

/// Writes the target's seeds into the current folder.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  using namespace foveal;
  set_log_level(LogLevel::off);
  for (const Target& target : targets()) {
    if (environment("FOVEAL_FUZZ_TARGET") != target.name) continue;
    chosen = target.parse;
    for (const std::string& seed : target.seeds) write_file(content_hash(seed), seed, false);
  }
  if (chosen == nullptr) fail("FOVEAL_FUZZ_TARGET names no target");
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    foveal::chosen({reinterpret_cast<const char*>(data), size});
  } catch (const foveal::Error&) {
    return 0;
  }
  return 0;
}
