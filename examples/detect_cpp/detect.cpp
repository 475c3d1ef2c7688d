// Prints what a detector finds in a photo: detect MODEL PHOTO

#include <foveal/foveal.h>

#include <cstddef>
#include <iostream>
#include <string>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: detect MODEL PHOTO\n";
    return 2;
  }
  try {
    const foveal::Detector detector(argv[1], {.conf = 0.5F});
    const foveal::Detections found = detector(foveal::read_image(argv[2]));

    const auto& labels = detector.labels();
    for (std::size_t i = 0; i < found.size(); ++i) {
      const int id = found.classes[i];
      const foveal::Box& box = found.boxes[i];
      std::cout << (labels.empty() ? std::to_string(id) : labels.at(id)) << ' ' << found.scores[i]
                << " at " << box.x1 << ' ' << box.y1 << ' ' << box.x2 << ' ' << box.y2 << '\n';
    }
  } catch (const foveal::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
