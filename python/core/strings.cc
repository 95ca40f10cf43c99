// The prebuilt libraries need members of std::string, which C++20 also puts in
// each object that uses them. The linker would take the first such object from
// any archive, and all that it refers to: perhaps the ranks' server, with MPI,
// LLVM and oneDNN. With these definitions it has no need to look.

#include <string>

template class std::basic_string<char>;
