// The few calls of MPI that Rushlight makes, from a library of MPICH's ABI loaded at run time.
//
// One thread may be in here at a time. Everything is sent as bytes in MPI_COMM_WORLD: groups,
// dtypes and deadlines are built above, since MPI's own collectives cannot time out.
#pragma once

#include <string>

namespace rushlight::distributed::mpi {

// Starts MPI, which a process can do once. It finds its peers as the environment's PMI says.
void start(const std::string& library);
// Waits for every other process to call it too.
void finish();

bool is_started();
int rank();
int size();
int largest_tag();

using Request = int;
inline constexpr int kAnyRank = -2;

Request send(const void* data, int bytes, int to, int tag);
Request receive(void* data, int bytes, int from, int tag);
// Also moves all other transfers along. Once it says true, the request is no more.
bool is_done(Request& request);
// For a receive, which then ends soon, with or without its data.
void cancel(Request& request);

}  // namespace rushlight::distributed::mpi
