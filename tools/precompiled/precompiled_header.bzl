"""Precompiles a header with GCC, for use through `-include PACKAGE/NAME.pch.h`."""

load("@bazel_tools//tools/build_defs/cc:action_names.bzl", "ACTION_NAMES")
load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")

def _precompile(ctx, libraries, output):
    toolchain = find_cpp_toolchain(ctx)
    features = cc_common.configure_features(
        ctx = ctx,
        cc_toolchain = toolchain,
        requested_features = ctx.features,
        unsupported_features = ctx.disabled_features,
    )
    variables = cc_common.create_compile_variables(
        cc_toolchain = toolchain,
        feature_configuration = features,
        source_file = ctx.file.src.path,
        output_file = output.path,
        quote_include_directories = depset(["."]),
        system_include_directories = libraries.system_includes,
        user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts +
                             ctx.attr.copts + ["-xc++-header"],
    )
    action = {"action_name": ACTION_NAMES.cpp_compile, "feature_configuration": features}
    ctx.actions.run(
        executable = cc_common.get_tool_for_action(**action),
        arguments = cc_common.get_memory_inefficient_command_line(variables = variables, **action),
        inputs = depset(
            [ctx.file.src] + ctx.files.hdrs,
            transitive = [libraries.headers, toolchain.all_files],
        ),
        outputs = [output],
        mnemonic = "CppPrecompile",
    )

def _precompiled_header_impl(ctx):
    libraries = cc_common.merge_compilation_contexts(
        compilation_contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.deps],
    )

    # GCC looks for X.gch beside X, and reads X when the flags do not match.
    header = ctx.actions.declare_file(ctx.label.name + ".pch.h")
    ctx.actions.write(header, '#include "{}"\n'.format(ctx.file.src.path))
    precompiled = ctx.actions.declare_file(header.basename + ".gch")
    _precompile(ctx, libraries, precompiled)

    own = cc_common.create_compilation_context(
        headers = depset([header, precompiled, ctx.file.src] + ctx.files.hdrs),
    )
    return [CcInfo(
        compilation_context = cc_common.merge_compilation_contexts(
            compilation_contexts = [own, libraries],
        ),
    )]

precompiled_header = rule(
    implementation = _precompiled_header_impl,
    attrs = {
        "copts": attr.string_list(doc = "Those of the sources that will use it."),
        "deps": attr.label_list(providers = [CcInfo], doc = "Third-party libraries only."),
        "hdrs": attr.label_list(allow_files = [".h"]),
        "src": attr.label(allow_single_file = [".h"], mandatory = True),
    },
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)
