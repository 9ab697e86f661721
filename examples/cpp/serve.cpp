// A service in miniature: workers share one saved classifier, and answer a stream of requests.
//
// Each line of standard input is the path of a .npy file with a batch. Each answer is that path
// and the class of each item, or what was wrong with it.
#include <rushlight.h>

#include <iostream>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace rl = rushlight;

namespace {

constexpr int kWorkers = 4;

std::string answer(const rl::Model& model, const std::string& path) try {
  const rl::Tensor scores = model(rl::read_npy(path)).at(0);
  std::string classes;
  for (const int64_t best : rl::values_of<int64_t>(rl::argmax(scores, -1))) {
    classes += " " + std::to_string(best);
  }
  return classes;
} catch (const std::exception& error) {
  return std::string(" error: ") + error.what();
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 2) {
    std::cerr << "usage: serve MODEL < paths\n";
    return 2;
  }
  const rl::Model model{std::string(arguments[1])};
  // The workers fill the cores, so each call keeps to its own thread.
  rl::set_num_threads(1);

  std::mutex reading;
  std::mutex writing;
  const auto next_request = [&](std::string& path) {
    const std::lock_guard lock(reading);
    return static_cast<bool>(std::getline(std::cin, path));
  };
  std::cin.tie(nullptr);
  std::vector<std::jthread> workers(kWorkers);
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      for (std::string path; next_request(path);) {
        const std::string line = path + ":" + answer(model, path) + "\n";
        const std::lock_guard lock(writing);
        std::cout << line << std::flush;
      }
    });
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
