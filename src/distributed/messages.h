// Sending a tensor from one rank to another.
#pragma once

#include <cstdint>
#include <optional>

#include "distributed/mailbox.h"
#include "distributed/work.h"

namespace rushlight::distributed {

// A receive takes the oldest tensor that was sent to it under its tag, from `source` if there is
// one. It raises unless that has its own dtype and number of elements.
WorkPtr send(const GroupPtr& group, const Tensor& tensor, int64_t destination, int64_t tag);
WorkPtr receive(const GroupPtr& group, const Tensor& tensor, std::optional<int64_t> source,
                int64_t tag);

// For Progress: hands the news of a send to its receive, and returns that. If there is none yet, it
// keeps the news and returns null.
Work* deliver_offer(const Note& offer);

}  // namespace rushlight::distributed
