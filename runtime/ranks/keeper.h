#ifndef REGATTA_RUNTIME_RANKS_KEEPER_H_
#define REGATTA_RUNTIME_RANKS_KEEPER_H_

// The keeper stands between a pool and its mpirun, in a session of its own. It
// outlives a caller that is killed, so it is what ends the ranks, even stopped
// ones, and removes their files.
namespace regatta {

// In the environment of a process that a pool started: the pool's address, or
// this for the keeper.
inline constexpr const char* kWorkerVariable = "REGATTA_WORKER";
inline constexpr const char* kKeeperRole = "keeper";

// The keeper's standard input is a socket. The pool sends a byte on it when the
// ranks are up, and closing it, like SIGTERM, ends them. If mpirun ends first,
// the keeper sends its wait status. The arguments are the pool's address, the
// number of ranks, the program, and where to make the scratch folder.
int KeeperMain(int argc, char** argv);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_RANKS_KEEPER_H_
