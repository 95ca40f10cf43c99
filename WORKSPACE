workspace(name = "regatta")

# Bazel would download these three for its own use; see docs/building.md.
local_repository(
    name = "bazel_skylib",
    path = "third_party/bazel/bazel_skylib",
)

local_repository(
    name = "rules_cc",
    path = "third_party/bazel/rules_cc",
)

local_repository(
    name = "rules_python",
    path = "third_party/bazel/rules_python",
)

load("//third_party:repositories.bzl", "regatta_repositories")

regatta_repositories()

load("//third_party/toolchain:repository.bzl", "regatta_toolchain")

regatta_toolchain()
