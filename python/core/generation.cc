#include "python/core/generation.h"

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "python/core/call.h"
#include "python/core/rank_owner.h"
#include "python/core/requests.h"

namespace regatta::python {
namespace {

class Generation : public RankOwner<Generator> {
 public:
  Generation(nb::handle path, const nb::dict& options, nb::handle worker)
      : RankOwner(
            Call().Get([file = FromPython(path), flags = KeywordsOf(options),
                        program = FromPython(worker)] {
              return OpenGenerator(file, flags, program);
            })) {}

  // `rows` are lists of ints that fit in 64 bits.
  void Start(const nb::list& rows, const nb::dict& options) {
    const std::shared_ptr<Generator> generator = Borrow();
    std::vector<Prompt> prompts;
    for (const nb::handle row : rows) {
      Prompt prompt{.place = absl::StrCat("prompt ", prompts.size())};
      for (const nb::handle token : row) {
        prompt.tokens.push_back(nb::cast<int64_t>(token));
      }
      prompts.push_back(std::move(prompt));
    }
    Call().Run([&, flags = KeywordsOf(options)] {
      return StartGenerating(*generator, std::move(prompts), flags);
    });
  }

  nb::list Next() {
    const std::shared_ptr<Generator> generator = Borrow();
    nb::list drawn;
    for (const auto& [prompt, token] :
         Call().Get([&] { return generator->Next(); })) {
      drawn.append(nb::make_tuple(prompt, token));
    }
    return drawn;
  }
};

}  // namespace

void BindGeneration(nb::module_& module) {
  nb::class_<Generation>(module, "Generation")
      .def(nb::init<nb::handle, const nb::dict&, nb::handle>())
      .def("start", &Generation::Start)
      .def("next", &Generation::Next)
      .def("is_open", &Generation::is_open)
      .def("close", &Generation::Close);
}

}  // namespace regatta::python
