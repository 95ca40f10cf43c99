#include "tests/fuzz/small_model.h"

#include "ops/models/program_writer.h"

namespace regatta::fuzz {

std::string SmallModel() {
  models::ProgramWriter writer;
  const auto ids = writer.Input("ids", {-1, 4});
  const auto labels = writer.Input("labels", {-1, 4});
  const auto tokens = writer.Parameter("tokens.w", {10, 6});
  auto x = writer.Embedding(ids, tokens);
  for (const char* name : {"h0.w", "h1.w"}) {
    const auto weight = writer.Parameter(name, {6, 6});
    x = writer.Add(x, writer.Square(writer.Matmul(x, weight)));
  }
  writer.Output(
      writer.MeanCrossEntropy(writer.Matmul(x, tokens, false, true), labels));
  return writer.ToJson();
}

}  // namespace regatta::fuzz
