verbs_double = shared_library(
  'ibverbs',
  'completion.c', 'device.c', 'gpu.c', 'memory.c', 'pair.c', 'protocol.c', 'queue.c', 'settings.c',
  'wire.c',
  soversion: '1',
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  link_depends: 'exports.map',
  dependencies: [nvidia_headers, system_deps])

# For LD_LIBRARY_PATH.
verbs_double_dir = meson.current_build_dir()

test('verbs_double',
     executable('test_double', 'test_double.c', link_with: verbs_double, dependencies: cmocka),
     suite: 'host', timeout: 60)
