#ifndef REGATTA_RUNTIME_SESSION_RANK_SERVER_H_
#define REGATTA_RUNTIME_SESSION_RANK_SERVER_H_

#include "runtime/ranks/worker.h"

namespace regatta {

// What each rank of a Session runs. A program that opens sessions starts with
//
//   if (IsWorker()) return WorkerMain(argc, argv, NewRankServer());
WorkerHandler NewRankServer();

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_RANK_SERVER_H_
