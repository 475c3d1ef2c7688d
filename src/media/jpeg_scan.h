#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace foveal::media {

/// A Huffman table as a JPEG file stores it.
struct HuffmanCodes {
  /// How many codes have 1 to 16 bits.
  std::span<const std::uint8_t> counts;
  std::span<const std::uint8_t> symbols;
};

/// The only scan of a sequential, Huffman-coded JPEG.
struct JpegScan {
  struct Component {
    /// 8x8 blocks in each unit (MCU).
    int blocks = 1;
    HuffmanCodes dc;
    HuffmanCodes ac;
  };

  std::vector<Component> components;
  std::size_t units = 0;
  /// Units between restart markers, or 0.
  std::size_t restart_interval = 0;
  /// From the end of the scan's header to the end of the file.
  std::string_view data;
};

/// Whether the codes are valid, fill exactly the scan's blocks, and end at the end marker.
///
/// nvJPEG reports success for data that is cut short or damaged, and returns whatever was in its
/// buffers. This walks the codes without decoding their values, at a fraction of a decoder's cost.
bool is_intact(const JpegScan& scan);

}  // namespace foveal::media
