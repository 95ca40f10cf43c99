"""The rules that Regatta's BUILD files use. They take the cc_* rules' arguments."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")
load(":protoc.bzl", "protoc")

# Set here, and not in the toolchain, so that it holds in other workspaces too.
_STANDARD = ["-std=c++20"]

def _precompiled(header, copts):
    """Returns the copts and deps that use a header of //tools/precompiled."""
    if copts:  # It was compiled for the default flags.
        return [], []
    enabled = Label("//tools/precompiled:enabled")
    flags = ["-include", "tools/precompiled/{}.pch.h".format(header)]
    return (
        select({enabled: flags, "//conditions:default": []}),
        select({enabled: [Label("//tools/precompiled:" + header)], "//conditions:default": []}),
    )

def regatta_library(name, copts = [], implementation_deps = [], **kwargs):
    precompiled_copts, precompiled_deps = _precompiled("library", copts)
    cc_library(
        name = name,
        copts = _STANDARD + copts + precompiled_copts,
        implementation_deps = implementation_deps + precompiled_deps,
        linkstatic = True,
        **kwargs
    )

def regatta_binary(name, copts = [], **kwargs):
    cc_binary(name = name, copts = _STANDARD + copts, **kwargs)

def regatta_test(name, copts = [], deps = [], **kwargs):
    """A googletest program, which may define `main` itself.

    The test's own sources take longer to optimise than to run, so they are
    compiled without optimisation.
    """
    precompiled_copts, precompiled_deps = _precompiled("test", copts)
    cc_test(
        name = name,
        copts = _STANDARD + ["-O0"] + copts + precompiled_copts,
        linkstatic = True,
        deps = deps + [Label("//third_party:googletest_main")] + precompiled_deps,
        **kwargs
    )

def regatta_proto_library(name, src, deps = [], **kwargs):
    """The C++ library of `pkg/x.proto`, included as "pkg/x.pb.h".

    Args:
      name: the library's name.
      src: one .proto file in this package.
      deps: the regatta_proto_library of each file that `src` imports.
      **kwargs: for the library, such as its visibility.
    """
    stem = src.removesuffix(".proto")
    protoc(
        name = name + "_protoc",
        src = src,
        header = stem + ".pb.h",
        source = stem + ".pb.cc",
        deps = [str(native.package_relative_label(dep)) + "_protoc" for dep in deps],
        visibility = [Label("//:__subpackages__")],
    )
    regatta_library(
        name = name,
        srcs = [stem + ".pb.cc"],
        hdrs = [stem + ".pb.h"],
        copts = ["-O1", "-w"],
        deps = deps + [Label("//third_party:protobuf")],
        **kwargs
    )
