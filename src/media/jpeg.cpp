#include <turbojpeg.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <memory>
#include <optional>
#include <span>
#include <vector>

// These need <cstdio>, and this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "core/error.h"
#include "core/scope_exit.h"
#include "core/shape.h"
#include "media/codecs.h"
#include "media/jpeg_scan.h"

namespace foveal::media {
namespace {

using namespace std::string_view_literals;

/// Each scan costs a pass over the image, so a small file with thousands would run for hours.
constexpr int kMostScans = 500;

/// libjpeg fills in missing or damaged data and only warns. This reader fails instead.
class JpegReader {
 public:
  explicit JpegReader(std::string_view bytes) : bytes_(bytes) {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = stop;
    errors_.emit_message = warn;
    progress_.progress_monitor = count_scans;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&info_); }

  Header header() {
    guarded([&] {
      jpeg_create_decompress(&info_);
      info_.progress = &progress_;
      jpeg_mem_src(&info_, reinterpret_cast<const unsigned char*>(bytes_.data()), bytes_.size());
      jpeg_save_markers(&info_, JPEG_APP0 + 1, 0xFFFF);
      jpeg_read_header(&info_, TRUE);
    });
    if (ran_out_) fail_cut_short("JPEG", bytes_);
    if (info_.data_precision != 8) {
      fail<Unsupported>("JPEG with {} bits a sample is not supported", info_.data_precision);
    }
    return {info_.image_width, info_.image_height};
  }

  int orientation() const {
    for (const auto* marker = info_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with("Exif\0\0"sv)) return exif_orientation(data);
    }
    return 1;
  }

  bool is_single_huffman_scan() const {
    return info_.progressive_mode == FALSE && info_.arith_code == FALSE &&
           info_.comps_in_scan == info_.num_components;
  }

  bool is_ycbcr() const { return info_.jpeg_color_space == JCS_YCbCr; }

  /// A GPU's JPEG engines decode a file with larger steps wrongly, and report success.
  bool has_8_bit_tables() const {
    return std::ranges::all_of(info_.quant_tbl_ptrs, [](const JQUANT_TBL* table) {
      return table == nullptr || std::ranges::max(table->quantval) <= 255;
    });
  }

  /// After header(), for a colour image with a single scan. Nothing if it lacks a table.
  std::optional<JpegScan> scan() const {
    const auto codes = [](const auto& tables, int index) -> std::optional<HuffmanCodes> {
      if (index < 0 || index >= NUM_HUFF_TBLS || tables[index] == nullptr) return std::nullopt;
      return HuffmanCodes{std::span(tables[index]->bits).subspan(1), tables[index]->huffval};
    };
    const auto across = [](std::int64_t pixels, std::int64_t blocks) {
      return static_cast<std::size_t>(ceil_div(pixels, blocks * DCTSIZE));
    };
    JpegScan scan{.units = across(info_.image_width, info_.max_h_samp_factor) *
                           across(info_.image_height, info_.max_v_samp_factor),
                  .restart_interval = info_.restart_interval,
                  .data = bytes_.substr(bytes_.size() - info_.src->bytes_in_buffer)};
    for (const auto* component : std::span(info_.cur_comp_info, info_.comps_in_scan)) {
      const auto dc = codes(info_.dc_huff_tbl_ptrs, component->dc_tbl_no);
      const auto ac = codes(info_.ac_huff_tbl_ptrs, component->ac_tbl_no);
      if (!dc || !ac) return std::nullopt;
      scan.components.push_back({component->h_samp_factor * component->v_samp_factor, *dc, *ac});
    }
    return scan;
  }

  void decode(std::uint8_t* rgb) {
    const bool cmyk = info_.num_components == 4;
    const bool single_scan = is_single_huffman_scan();
    const std::size_t width = info_.image_width;
    std::vector<std::uint8_t> inks(cmyk ? width * 4 : 0);
    info_.out_color_space = cmyk ? JCS_CMYK : JCS_RGB;
    guarded([&] {
      jpeg_start_decompress(&info_);
      while (info_.output_scanline < info_.output_height) {
        std::uint8_t* out = rgb + info_.output_scanline * width * 3;
        JSAMPROW row = cmyk ? inks.data() : out;
        jpeg_read_scanlines(&info_, &row, 1);
        if (cmyk) inks_to_rgb(inks, out);
      }
    });
    // A single scan that decoded whole lacks only its end marker. Others may lack whole scans.
    if (ran_out_ && !single_scan) fail_cut_short("JPEG", bytes_);
  }

 private:
  /// Adobe stores the inks inverted. The rounding is OpenCV's.
  static void inks_to_rgb(const std::vector<std::uint8_t>& inks, std::uint8_t* rgb) {
    for (std::size_t i = 0; i < inks.size(); i += 4) {
      const int black = inks[i + 3];
      for (int c = 0; c < 3; ++c) *rgb++ = black - ((255 - inks[i + c]) * black >> 8);
    }
  }

  /// libjpeg leaves `body` by longjmp, so `body` must hold nothing that has a destructor.
  template <class Body>
  void guarded(const Body& body) {
    if (setjmp(failure_) == 0) return body();
    if (ran_out_) fail_cut_short("JPEG", bytes_);
    if (info_.input_scan_number > kMostScans) fail("JPEG has over {} scans", kMostScans);
    std::array<char, JMSG_LENGTH_MAX> text{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info_), text.data());
    constexpr auto kPrefix = "Corrupt JPEG data: "sv;
    const std::string_view reason = text.data();
    fail("JPEG is damaged: {}", reason.substr(reason.starts_with(kPrefix) ? kPrefix.size() : 0));
  }

  static JpegReader& of(j_common_ptr info) { return *static_cast<JpegReader*>(info->client_data); }

  [[noreturn]] static void stop(j_common_ptr info) { std::longjmp(of(info).failure_, 1); }

  static void warn(j_common_ptr info, int level) {
    if (level >= 0) return;
    const int code = info->err->msg_code;
    if (code == JWRN_JPEG_EOF) of(info).ran_out_ = true;
    if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC ||
        code == JWRN_ARITH_BAD_CODE || code == JWRN_BOGUS_PROGRESSION) {
      stop(info);
    }
  }

  static void count_scans(j_common_ptr info) {
    if (of(info).info_.input_scan_number > kMostScans) stop(info);
  }

  std::string_view bytes_;
  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf failure_{};
  bool ran_out_ = false;
};

Header header(std::string_view bytes) {
  JpegReader reader(bytes);
  Header header = reader.header();
  header.orientation = reader.orientation();
  return header;
}

void decode(std::string_view bytes, std::uint8_t* rgb) {
  JpegReader reader(bytes);
  reader.header();
  reader.decode(rgb);
}

}  // namespace

const Codec kJpeg = {header, decode};

bool is_plain_jpeg(std::string_view bytes) {
  JpegReader reader(bytes);
  reader.header();
  if (!reader.is_single_huffman_scan() || !reader.is_ycbcr() || !reader.has_8_bit_tables() ||
      reader.orientation() != 1) {
    return false;
  }
  const std::optional<JpegScan> scan = reader.scan();
  return scan && is_intact(*scan);
}

std::string encode_jpeg(const Image& image, int quality) {
  const std::unique_ptr<void, decltype(&tj3Destroy)> encoder(tj3Init(TJINIT_COMPRESS), tj3Destroy);
  unsigned char* data = nullptr;
  std::size_t size = 0;
  const ScopeExit free_data([&data] { tj3Free(data); });
  // Without subsampling, thin coloured lines stay sharp.
  if (!encoder || tj3Set(encoder.get(), TJPARAM_QUALITY, quality) != 0 ||
      tj3Set(encoder.get(), TJPARAM_SUBSAMP, TJSAMP_444) != 0 ||
      tj3Compress8(encoder.get(), image.data, image.width, static_cast<int>(image.row_bytes()),
                   image.height, TJPF_RGB, &data, &size) != 0) {
    fail("cannot encode a JPEG of {}x{}: {}", image.width, image.height,
         tj3GetErrorStr(encoder.get()));
  }
  return {reinterpret_cast<const char*>(data), size};
}

}  // namespace foveal::media
