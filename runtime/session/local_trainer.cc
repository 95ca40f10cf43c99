// A Trainer whose rank may live in this process. This is apart so that a
// program with another PoolStarter links no kernels, compiler or MPI.

#include <utility>

#include "runtime/session/trainer.h"
#include "runtime/session/training_server.h"

namespace regatta {

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(
    LoadedModel model, const Dataset& data, const TrainerOptions& options) {
  return Create(std::move(model), data, options, [](WorkerPoolOptions pool) {
    pool.handler = NewTrainingServer();
    return WorkerPool::Start(pool);
  });
}

}  // namespace regatta
