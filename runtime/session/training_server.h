#ifndef REGATTA_RUNTIME_SESSION_TRAINING_SERVER_H_
#define REGATTA_RUNTIME_SESSION_TRAINING_SERVER_H_

#include "runtime/ranks/worker.h"

namespace regatta {

// What each rank of a Trainer runs. It passes a Session's calls on to
// `inference`. A program that trains starts with
//
//   if (IsWorker()) {
//     return WorkerMain(argc, argv, NewTrainingServer(NewRankServer()));
//   }
WorkerHandler NewTrainingServer(WorkerHandler inference = nullptr);

}  // namespace regatta

#endif  // REGATTA_RUNTIME_SESSION_TRAINING_SERVER_H_
