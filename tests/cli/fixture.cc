#include "tests/cli/fixture.h"

#include <zip.h>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "framework/io/save_weights.h"
#include "framework/program_proto.h"
#include "framework/testing/status_checks.h"
#include "framework/testing/test_files.h"

namespace regatta {

InputTest::InputTest() : folder_(MakeTestFolder()) {}

std::string InputTest::Path(std::string_view name) const {
  return absl::StrCat(folder_, "/", name);
}

std::string InputTest::Put(std::string_view name,
                           std::string_view contents) const {
  return PutFile(Path(name), contents);
}

std::string InputTest::PutZip(std::string_view name, const Files& files,
                              bool compress) const {
  std::string path = Path(name);
  zip_t* archive = zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  for (const auto& [entry, bytes] : files) {
    zip_source_t* source =
        zip_source_buffer(archive, bytes.data(), bytes.size(), 0);
    zip_set_file_compression(archive,
                             zip_file_add(archive, entry.c_str(), source, 0),
                             compress ? ZIP_CM_DEFLATE : ZIP_CM_STORE, 1);
  }
  EXPECT_EQ(zip_close(archive), 0);
  return path;
}

ProgramDesc InputTest::Linear(const std::string& weight) {
  ProgramDesc program;
  BlockDesc& block = *program.mutable_block(0);
  block.Var("x")->set_shape({-1, 2});
  block.Var("y")->set_shape({-1, 3});
  block.Var(weight)->set_shape({2, 3});
  block.Var(weight)->set_persistable(true);
  block.Var(weight)->set_trainable(true);
  OpDesc& feed = *block.AppendOp(OpDesc("feed"));
  feed.SetOutput("Out", {"x"});
  feed.SetAttr("col", 0);
  OpDesc& product = *block.AppendOp(OpDesc("matmul_v2"));
  product.SetInput("X", {"x"});
  product.SetInput("Y", {weight});
  product.SetOutput("Out", {"y"});
  OpDesc& fetch = *block.AppendOp(OpDesc("fetch"));
  fetch.SetInput("X", {"y"});
  fetch.SetAttr("col", 0);
  return program;
}

std::string InputTest::PutModel(const std::string& name,
                                const ProgramDesc& program) const {
  std::string path = Put(name + ".pdmodel", SerializeProgram(program).value());
  const TensorType type{DataType::kFloat32, {2, 3}};
  EXPECT_OK(SaveWeights(Path(name + ".pdiparams"), {ModelTensor{"", "", type}},
                        [&](const std::string&) {
                          return Tensor::FromDoubles(type, {1, 2, 3, 4, 5, 6});
                        }));
  return path;
}

std::string InputTest::Npy(std::string_view descr, std::string_view is_fortran,
                           std::string_view shape, std::string_view data) {
  std::string dict =
      absl::StrCat("{'descr': '", descr, "', 'fortran_order': ", is_fortran,
                   ", 'shape': ", shape, ", }");
  dict.resize(117, ' ');
  return absl::StrCat(std::string_view("\x93NUMPY\1\0\x76\0", 10), dict, "\n",
                      data);
}

std::string InputTest::Succeeds(const Command& arguments) {
  Process process(Command{"cli/regatta"} + arguments);
  EXPECT_EQ(process.Wait(), 0) << process.err();
  return process.out();
}

void InputTest::Refuses(const Command& arguments, std::string_view cause) {
#ifdef __SANITIZE_ADDRESS__  // It reserves terabytes of addresses.
  const char* limited = "exec cli/regatta \"$@\"";
#else
  const char* limited = "ulimit -v 976562 -t 10 && exec cli/regatta \"$@\"";
#endif
  Process process(Command{"/bin/bash", "-c", limited, "bash"} + arguments);
  EXPECT_EQ(process.Wait(), 2) << cause << "\n" << process.err();
  EXPECT_TRUE(absl::StrContains(process.err(), cause))
      << cause << " is not in: " << process.err();
}

}  // namespace regatta
