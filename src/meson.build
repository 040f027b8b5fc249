engine_includes = include_directories('../include', '.')

engine_sources = files(
  'types.c',
)
engine_parts = []

subdir('kernels')

engine_library = static_library('weft', engine_sources,
                                include_directories: engine_includes,
                                dependencies: [nvidia_headers, system_deps],
                                link_whole: engine_parts,
                                gnu_symbol_visibility: 'hidden', pic: true)
engine = declare_dependency(link_with: engine_library, include_directories: engine_includes,
                            dependencies: [nvidia_headers, system_deps])
