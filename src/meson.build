engine_includes = include_directories('../include', '.')

# Each folder adds its files.
engine_sources = []
subdir('base')
subdir('io')
subdir('bootstrap')
subdir('control')
subdir('driver')
subdir('memory')
subdir('plan')
subdir('topology')
subdir('kernels')
subdir('transport')
subdir('recorder')
subdir('registry')
subdir('exec')
subdir('rma')
subdir('monitor')
subdir('profiler')
subdir('comm')

engine_library = static_library('weft', engine_sources,
                                include_directories: engine_includes,
                                dependencies: [nvidia_headers, system_deps],
                                gnu_symbol_visibility: 'hidden', pic: true)
engine = declare_dependency(link_with: engine_library, include_directories: engine_includes,
                            dependencies: [nvidia_headers, system_deps])
