// Parses a tf.train.Example, and serialises and parses its features again.
#include "harness.h"
#include "io/example.h"

namespace rushlight::fuzzing {

void fuzz(std::string_view input) {
  std::vector<io::Feature> features;
  if (!is_accepted([&] { features = io::parse_example(input); })) return;
  const std::string message = io::serialize_example(features);
  require(io::serialize_example(io::parse_example(message)) == message,
          "features survive their message");
}

}  // namespace rushlight::fuzzing
