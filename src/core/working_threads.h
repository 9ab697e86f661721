// Counts the host's threads that work without its lock, and so may be reading any tensor.
#pragma once

namespace rushlight {

// The host calls this with 1 before it gives up its lock, and with -1 once it has it back.
void count_as_working(int change);

// Takes the calling thread out of the count, as it will never run again.
void retire_thread();

// Exact for the holder of the host's lock, and once nobody can take that any more.
bool are_others_working();

}  // namespace rushlight
