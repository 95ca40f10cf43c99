#include "framework/io/jsonl.h"

#include <string>
#include <utility>

#include "framework/io/dataset.h"
#include "framework/testing/status_checks.h"
#include "framework/testing/test_files.h"
#include "gtest/gtest.h"

namespace regatta {
namespace {

TEST(JsonLinesTest, ValuesBecomeArraysOfTheirOwnTypes) {
  ASSERT_OK_AND_ASSIGN(
      const Sample sample,
      ParseSample(R"({"i": [[1, 9007199254740993], [-3, 4]], "f": [1, 0.5],
                      "b": [true, false], "n": 7, "e": [], "z": null})"));
  EXPECT_TRUE(*sample.at("i") ==
              Tensor::FromInts({DataType::kInt64, {2, 2}},
                               {1, 9007199254740993, -3, 4}));
  EXPECT_TRUE(*sample.at("f") ==
              Tensor::FromDoubles({DataType::kFloat64, {2}}, {1, 0.5}));
  EXPECT_TRUE(*sample.at("b") ==
              Tensor::FromInts({DataType::kBool, {2}}, {1, 0}));
  EXPECT_TRUE(*sample.at("n") == Tensor::FromInts({DataType::kInt64}, {7}));
  EXPECT_EQ(sample.at("e")->shape(), Shape{0});
  EXPECT_FALSE(sample.contains("z"));
}

TEST(JsonLinesTest, AValueThatIsNoArraySaysWhere) {
  const std::pair<std::string, const char*> cases[] = {
      {"[[1, 2], [3]]", "item [1] has length 1, but the first has 2"},
      {"[[1], 2]", "item [1] is a number, but the first is a list"},
      {"[[1], [[2]]]", "item [1][0] is a list, not a number"},
      {"[1, null]", "item [1] is null"},
      {"[1, true]", "item [1] is true or false, not a number"},
      {"\"a\"", "it is text"},
      {std::string(17, '[') + std::string(17, ']'), "16"},
  };
  for (const auto& [value, message] : cases) {
    ASSERT_OK_AND_ASSIGN(const Sample sample,
                         ParseSample("{\"x\": " + value + "}"));
    EXPECT_TRUE(FailsWith(sample.at("x"), message));
  }
  EXPECT_TRUE(FailsWith(ParseSample(std::string(100'000, '[')), "limit of 64"));
}

TEST(JsonLinesTest, OtherFormsOfJsonGetAdvice) {
  EXPECT_TRUE(FailsWith(ParseSample("{}\r{}\r"), "LF or CRLF"));
  EXPECT_TRUE(FailsWith(ParseSample("[\r"), "each sample on one line"));
  EXPECT_TRUE(FailsWith(ParseSample(R"({"x": NaN})"), "has no NaN"));
  const std::string path = PutFile(MakeTestFolder() + "/a.json", "{\"x\": 1}");
  EXPECT_TRUE(FailsWith(OpenDataset(path), "must be named *.jsonl"));
}

TEST(JsonLinesTest, AFileAsPeopleSaveItKeepsItsLineNumbers) {
  const std::string path =
      PutFile(MakeTestFolder() + "/data.JSONL",
              "\xef\xbb\xbf{\"x\": 1}\r\n\r\n  \n {\"x\": 2} \r\n{\"x\": 3");
  ASSERT_OK_AND_ASSIGN(const Dataset data, OpenDataset(path));
  EXPECT_EQ(data.samples.value_or(Samples()).count, 3);
  EXPECT_EQ(ReadSample(data, 0)->at("x")->ToInts()[0], 1);
  EXPECT_EQ(ReadSample(data, 1)->at("x")->ToInts()[0], 2);
  EXPECT_EQ(data.NameOfRow(1), "line 4");
  EXPECT_TRUE(FailsWith(ReadSample(data, 2), path + ": line 5: its JSON"));
}

}  // namespace
}  // namespace regatta
