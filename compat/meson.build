exports = meson.current_source_dir() / 'exports.map'

# nodelete: the library's threads may outlive a dlclose().
libnccl = shared_library('nccl', 'calls.c', 'coll_config.c', 'comm.c', 'comm_config.c',
                         'convert.c', 'device_api.c', 'encryption.c', 'library.c', 'lifecycle.c',
                         'nvtx_ranges.c', 'nvtx_tool.c', 'param.c', 'window.c',
                         soversion: '2',
                         include_directories: include_directories('../include'),
                         link_with: engine_library,
                         dependencies: [nvidia_headers, system_deps],
                         gnu_symbol_visibility: 'hidden',
                         link_args: ['-Wl,--version-script=' + exports, '-Wl,-z,nodelete'],
                         link_depends: exports,
                         install: true, install_dir: weft_dir)
